"""Watches a CMake project's build, to learn what it reads.

`tracer` stops each process at its file calls (`syscalls`), and `recorder` logs them as `events`,
with the part that each of the `programs` plays. Those run in a process with only Python's library.
`cmake_trace` and `ninja_records` add what those two tools know, and `scripts` what no call shows.
`watcher` runs all that, `inputs` and `activity` sum it up, and `obstacles` says what rules out
caching it.
"""
