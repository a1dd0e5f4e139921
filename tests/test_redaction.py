import pytest

from fa_cache.util.redaction import printable


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:pw@host/x?sig=1 failed", "https://host/x failed"),
        ("https://me:p/w@host/x", "https://host/x"),
        ("https://me:p@w@host/x", "https://host/x"),
        ("git+https://token@host:8443/x@v1", "git+https://host:8443/x@v1"),
        ("git+https://host:8443/x@v1", "git+https://host:8443/x@v1"),
        ("git+ssh://git@host/x@v1", "git+ssh://git@host/x@v1"),
        ("s3://bucket/x?region=auto", "s3://bucket/x?region=auto"),
        ("a\x1b[2Jb", "a?[2Jb"),
    ],
)
def test_secrets_and_control_codes_are_never_shown(text, shown):
    assert printable(text) == shown
