"""Which recipes count as a plain build of a release. Each starts from the feedstock's real one."""

import pytest
import yaml

from fa_cache.artifact.package_reader import recipe_in
from fa_cache.recipes.flash_attention.prebuilt.feedstock import read_recipe
from fa_cache.recipes.shared.sources import RELEASES
from fa_cache.util.errors import DamagedError
from support.channels import edited

PIP = "python -m pip install . -vvv --no-deps --no-build-isolation"
META, TEMPLATE, SETUP = "meta.yaml", "parent/meta.yaml", "parent/setup.py"
SHA256 = RELEASES["2.8.3"].sha256


@pytest.fixture(scope="module")
def real(imported):
    """conda-build's form for several outputs."""
    return recipe_in(imported.package)


def own_files(real):
    return {name: real[f"parent/{name}"] for name in ("setup.py", "pyproject.toml")}


def with_one_output(real, script=f"/home/conda/_h_env/bin/{PIP}"):
    rendered = edited(real, META, "build:\n", f"build:\n  script: {script}\n")[META]
    return own_files(real) | {META: rendered}


def by_rattler_build(real, script=PIP, **source):
    sources = yaml.safe_load(real[META])["source"]
    sources[0] |= source
    variables = {"MAX_JOBS": "4", "TORCH_CUDA_ARCH_LIST": "8.0;8.6;8.9;9.0;10.0;12.0+PTX"}
    build = {"script": {"interpreter": "bash", "env": variables, "file": "build.sh"}}
    recipe = {"build": {"script": []}, "staging_caches": [{"build": build, "source": sources}]}
    rendered = {"rendered_recipe.yaml": yaml.dump({"recipe": recipe}), "build.sh": f"{script}\n"}
    return own_files(real) | rendered


@pytest.mark.parametrize(
    "form",
    [
        dict,
        with_one_output,
        by_rattler_build,
        lambda real: edited(real, SETUP, '    "-O3",\n                    "-std', '    "-std'),
        lambda real: by_rattler_build(
            real, f"set -exo pipefail\n{PIP.replace('python', '$PYTHON')}"
        ),
        lambda real: edited(real, SETUP, '# "-lineinfo"', '"-Xfatbin -compress-all"'),
    ],
)
def test_each_form_that_the_feedstock_has_had_is_read(real, form):
    recipe = read_recipe(form(real))
    assert (recipe.release, recipe.sha256, len(recipe.files)) == ("2.8.3", SHA256, 73)
    assert recipe.archs == ["sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"]


@pytest.mark.parametrize(
    ("name", "old", "new", "why"),
    [
        (META, SHA256, f"{SHA256}\n    patches: [a.patch]", "has a patch"),
        (META, "  - path:", "  - path: /r/softmax.h\n  - path:", "another source"),
        (META, "  - path:", "  - git_url: https://a.invalid/b\n  - path:", "another source"),
        (META, "/setup.py", "/setup.py\n    folder: csrc", "another source"),
        (META, f"sha256: {SHA256}", "md5: 0", "another source"),
        (META, "  - path: /home/conda/recipe_root/setup.py\n", "", "no setup.py of its own"),
        (META, "MAX_JOBS=4", "NVCC_APPEND_FLAGS=-DX", "sets NVCC_APPEND_FLAGS"),
        (META, "TORCH_CUDA_ARCH_LIST", "NVCC_THREADS", "does not name its archs"),
        (META, "12.0+PTX", "nonsense", "a form that fa-cache does not know"),
        (META, "source:", "source: [", "not valid YAML"),
        (META, "source:", "source: 3\nother:", "a form that fa-cache does not know"),
        (TEMPLATE, SHA256, f"{SHA256}\n    patches:\n      - a.patch", "has a patch"),
        (TEMPLATE, "script: ", "script: sed -i s/a/b/ csrc/*/*.h && ", "does more than `pip"),
        (TEMPLATE, "script: ", "script:\n    - patch <a\n    - ", "does more than `pip"),
        (SETUP, '"--use_fast_math",', "", "built without --use_fast_math"),
        (SETUP, '# "-DFLASHATTENTION_DISABLE_ALIBI', '"-DFLASHATTENTION_DISABLE_ALIBI', "with -DF"),
        (
            SETUP,
            "include_dirs=[",
            'define_macros=[("X", 1)], include_dirs=[',
            "does more than list",
        ),
        (SETUP, "include_dirs=[", 'include_dirs=["/opt", ', "another search path"),
        (SETUP, "import sys", "import sys, os", "does more than list"),
        (SETUP, "\nsetup(", '\n(_this_dir / "a.h").write_text("")\nsetup(', "does more than list"),
        (SETUP, "zip_safe=False", 'options={"build_ext": {"define": "X"}}', "does more than list"),
        (SETUP, "\nsetup(", "\nsetup((", "a form that fa-cache does not know"),
        (SETUP, "zip_safe=False", 'script_args=["build_ext", "-DX"]', "does more than list"),
        ("conda_build_config.yaml", "CI:", "NVCC_APPEND_FLAGS: -DX\nCI:", "sets NVCC_APPEND_FLAGS"),
        ("parent/pyproject.toml", "[project]", "[tool.distutils.build_ext]", "pyproject.toml"),
    ],
)
def test_anything_that_could_change_the_code_is_named(real, name, old, new, why):
    with pytest.raises(DamagedError) as error:
        read_recipe(edited(real, name, old, new))
    assert why in error.value.cause


@pytest.mark.parametrize(
    ("form", "why"),
    [
        (lambda real: {}, "has no recipe"),
        (lambda real: real | {"parent/other/setup.py": ""}, "does not know"),
        (lambda real: with_one_output(real, f"sh fix.sh; {PIP}"), "does more than `pip"),
        (lambda real: by_rattler_build(real, f"patch <a\n{PIP}"), "does more than `pip"),
        (lambda real: by_rattler_build(real, patches=["a.patch"]), "has a patch"),
    ],
)
def test_so_it_is_in_the_other_forms(real, form, why):
    with pytest.raises(DamagedError, match=why):
        read_recipe(form(real))
