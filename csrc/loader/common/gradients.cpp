// The backward call, as far as it is the same on every GPU. The vendor's backward.h has the rest.
#include "backward.h"
#include "calls.h"

namespace fa {
namespace {

// Where the kernels write a key or value gradient: `target`, or if query heads share key heads, a
// scratch tensor with one for each query head, which `sum` turns into `target`.
fa_tensor expand_heads(const fa_attention& call, const fa_tensor& target, Workspace& workspace,
                       HeadSum& sum) {
    if (call.heads == call.heads_k) return target;
    const int batch = call.cu_seqlens_k ? 1 : call.batch;
    const int rows = call.cu_seqlens_k ? call.total_k : call.seqlen_k;
    const int group = call.heads / call.heads_k;
    const int64_t row_stride = int64_t{call.heads} * call.head_dim;
    void* data = workspace.take(batch * (rows * row_stride) * sizeof(uint16_t));
    sum = {data,
           target.data,
           target.batch_stride,
           target.row_stride,
           target.head_stride,
           batch,
           rows,
           call.heads_k,
           group,
           call.head_dim};
    return {data, rows * row_stride, row_stride, call.head_dim};
}

struct Prepared {
    Backward backward;
    HeadSum dk_sum, dv_sum;  // used when query heads share key heads
};

Prepared prepare(const fa_attention& call, fa_gradients gradients, Workspace& workspace) {
    HeadSum dk_sum{}, dv_sum{};
    gradients.dk = expand_heads(call, gradients.dk, workspace, dk_sum);
    gradients.dv = expand_heads(call, gradients.dv, workspace, dv_sum);
    return {describe_backward(call, gradients, workspace), dk_sum, dv_sum};
}

}  // namespace

size_t backward_workspace(const fa_attention& call, const fa_gradients& gradients) {
    Workspace workspace;
    prepare(call, gradients, workspace);
    return workspace.used();
}

void backward(const fa_attention& call, const fa_gradients& gradients, void* memory, size_t bytes,
              void* stream) {
    Workspace workspace(memory);
    Prepared prepared = prepare(call, gradients, workspace);
    check_pointers(call, gradients);
    workspace.check(bytes);

    const Piece& piece = launch_backward(call, prepared.backward, stream);
    if (call.heads != call.heads_k) {
        check_launch(piece.sum_heads(prepared.dk_sum, stream));
        check_launch(piece.sum_heads(prepared.dv_sum, stream));
    }
}

}  // namespace fa
