"""A binary cache for flash-attention and other slow GPU builds."""

from fa_cache.config.locations import cmake_dir, include_dir, library_dir
from fa_cache.util.errors import FaCacheError

__all__ = ["FaCacheError", "__version__", "cmake_dir", "include_dir", "library_dir"]
__version__ = "0.1.0"
