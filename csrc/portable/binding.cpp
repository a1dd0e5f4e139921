// Upstream's flash_api.cpp, unchanged, as a module for every PyTorch and Python.
#include "prelude.h"

#include "flash.h"

template <class Params>
static void prepare_launch(const Params& params) {
    fa::check_launch<std::is_same_v<Params, FA_UPSTREAM::Flash_bwd_params>>(params);
}

#include "../binding/launches.h"
#include "flash_api.cpp"

FA_EXPORTED PyObject* PyInit_flash_attn_2_cuda() {
    constexpr const char* kScript =
#include "pytorch.inc"
        ;
    return fa::Module::create("flash_attn_2_cuda", kScript, fill_module);
}
