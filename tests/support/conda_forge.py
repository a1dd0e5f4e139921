"""Makes an environment from conda-forge, or from the user's mirror of it, with no conda client.

python conda_forge.py [--platform win-64] PACKAGE... FOLDER
"""

import argparse
import asyncio
import os

import rattler

from fa_cache.conda.settings import channel_url


async def install(packages, folder, platform):
    records = await rattler.solve(
        [channel_url("conda-forge")],
        packages,
        platforms=[platform, "noarch"],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, folder, platform=platform, show_progress=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--platform", type=rattler.Subdir, default=rattler.Subdir.current())
    parser.add_argument("packages", nargs="+")
    parser.add_argument("folder")
    asyncio.run(install(**vars(parser.parse_args())))
    os._exit(0)  # rattler's threads may outlive the work, and crash a Python that is shutting down
