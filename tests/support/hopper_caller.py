"""Calls functions through libfa_hopper, as the binding does: `hopper_caller.py LOADER PIECE=NAME…`.

For each it prints the loader's error, or else what the function says when there is no real GPU.
Each call is made on a new thread.
"""

import ctypes
import json
import sys
from concurrent.futures import ThreadPoolExecutor

loader, driver = ctypes.CDLL(sys.argv[1]), ctypes.CDLL("libcuda.so.1")
loader.fa_find.restype = ctypes.c_char_p
params = (ctypes.c_int * 2048)(*[1] * 2048)  # so that no size is zero, and no pointer is read


def call(piece, name):
    address, context = ctypes.c_void_p(), ctypes.c_void_p()
    if error := loader.fa_find(piece, name, ctypes.byref(address)):
        return {"found": False, "error": error.decode()}
    driver.cuCtxGetCurrent(ctypes.byref(context))
    function = ctypes.CFUNCTYPE(ctypes.c_char_p, *[ctypes.c_void_p] * 6)(address.value)
    error = function(params, 0, 0, 64, 64, 0)
    return {"found": True, "has_context": bool(context), "error": error.decode()}


for text in sys.argv[2:]:
    with ThreadPoolExecutor() as thread:
        print(json.dumps(thread.submit(call, *text.encode().split(b"=")).result()))
