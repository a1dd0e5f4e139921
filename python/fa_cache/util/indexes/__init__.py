"""Where pip and uv are set to get packages.

Neither has a stable way to ask, and either may be absent, so their files and variables are read
here. The CMake engine does that before it has any dependency: use only the standard library.
"""
