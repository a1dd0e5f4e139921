// Takes the place of the C API's calls for a source whose structs they cannot fill in.
// fa_launch still works, and with it the binding.
#include "backward.h"
#include "calls.h"

namespace fa {
namespace {

[[noreturn]] void refuse() {
    throw Failure{FA_INVALID_ARGUMENT,
                  "this source's flash.h has no field " FA_LACKING_FIELD
                  ": fill in its own structs and call fa_launch, or use its Python package"};
}

}  // namespace

size_t forward_workspace(const fa_attention&, const fa_kv_cache*) { refuse(); }
void forward(const fa_attention&, const fa_kv_cache*, void*, size_t, void*) { refuse(); }
Backward describe_backward(const fa_attention&, const fa_gradients&, Workspace&) { refuse(); }
const Piece& launch_backward(const fa_attention&, Backward&, void*) { refuse(); }

}  // namespace fa
