"""A store in a container registry: its artifacts, the registry's protocol, and the logins."""
