// The one kernel of our own. Imported cubins lack it and the launcher has no arch, so it is PTX,
// which the driver compiles at its first use. It is old PTX, which every driver reads.
#include "driver.h"
#include "entries.h"
#include "launch.h"

namespace fa {
namespace {

// One thread for each element of the result, in a grid of (rows, batch, tiles of a row).
constexpr const char* kPtx = R"(
.version 7.0
.target sm_80
.address_size 64

.visible .entry sum_heads(
    .param .u64 from, .param .u64 to,
    .param .s64 batch_stride, .param .s64 row_stride, .param .s64 head_stride,
    .param .s32 heads, .param .s32 group, .param .s32 head_dim, .param .s32 is_bf16)
{
    .reg .pred %done, %more, %bf16;
    .reg .b16 %value, %zero;
    .reg .f32 %term, %total;
    .reg .s32 %heads, %group, %dim, %head, %column, %row, %batch, %a, %b, %c;
    .reg .s64 %from, %to, %index, %stride, %wide;

    ld.param.s32 %heads, [heads];
    ld.param.s32 %group, [group];
    ld.param.s32 %dim, [head_dim];
    ld.param.s32 %a, [is_bf16];
    setp.ne.s32 %bf16, %a, 0;
    mov.u32 %row, %ctaid.x;
    mov.u32 %batch, %ctaid.y;
    mov.u32 %a, %ctaid.z;
    mov.u32 %b, %ntid.x;
    mov.u32 %c, %tid.x;
    mad.lo.s32 %a, %a, %b, %c;
    div.s32 %head, %a, %dim;
    rem.s32 %column, %a, %dim;
    setp.ge.s32 %done, %head, %heads;
    @%done ret;

    // from += ((batch * rows + row) * heads + head) * group * head_dim + column
    mov.u32 %a, %nctaid.x;
    cvt.s64.s32 %index, %row;
    mad.wide.s32 %index, %batch, %a, %index;
    mul.lo.s32 %a, %group, %dim;
    mul.wide.s32 %stride, %heads, %a;
    cvt.s64.s32 %wide, %column;
    mad.lo.s64 %index, %index, %stride, %wide;
    mad.wide.s32 %index, %head, %a, %index;
    ld.param.u64 %from, [from];
    mad.lo.s64 %from, %index, 2, %from;

    mov.b16 %zero, 0;
    mov.f32 %total, 0.0;
NEXT_MEMBER:
    ld.b16 %value, [%from];
    @%bf16 mov.b32 %term, {%zero, %value};
    @!%bf16 cvt.f32.f16 %term, %value;
    add.f32 %total, %total, %term;
    mad.wide.s32 %from, %dim, 2, %from;
    sub.s32 %group, %group, 1;
    setp.gt.s32 %more, %group, 0;
    @%more bra NEXT_MEMBER;

    // to += batch * batch_stride + row * row_stride + head * head_stride + column
    cvt.s64.s32 %index, %column;
    ld.param.s64 %stride, [batch_stride];
    cvt.s64.s32 %wide, %batch;
    mad.lo.s64 %index, %wide, %stride, %index;
    ld.param.s64 %stride, [row_stride];
    cvt.s64.s32 %wide, %row;
    mad.lo.s64 %index, %wide, %stride, %index;
    ld.param.s64 %stride, [head_stride];
    cvt.s64.s32 %wide, %head;
    mad.lo.s64 %index, %wide, %stride, %index;
    ld.param.u64 %to, [to];
    mad.lo.s64 %to, %index, 2, %to;

    @%bf16 cvt.rn.bf16.f32 %value, %total;
    @!%bf16 cvt.rn.f16.f32 %value, %total;
    st.b16 [%to], %value;
    ret;
}
)";

void* kernel() {
    static void* const handle = [] {
        void *library = nullptr, *found = nullptr;
        driver::cuLibraryLoadData(&library, kPtx, nullptr, nullptr, 0, nullptr, nullptr, 0);
        driver::cuLibraryGetKernel(&found, library, "sum_heads");
        return found;
    }();
    return handle;
}

}  // namespace

template <bool kBf16>
const char* sum_heads(const HeadSum& given, void* stream) {
    constexpr int kThreads = 128;
    HeadSum sum = given;
    int32_t is_bf16 = kBf16;
    void* arguments[] = {&sum.from,       &sum.to,          &sum.batch_stride,
                         &sum.row_stride, &sum.head_stride, &sum.heads,
                         &sum.group,      &sum.head_dim,    &is_bf16};
    const dim3 grid(sum.rows, sum.batch, (sum.heads * sum.head_dim + kThreads - 1) / kThreads);
    launch_handle(kernel(), {grid, kThreads, 0, static_cast<cudaStream_t>(stream)}, arguments);
    return nullptr;
}

template const char* sum_heads<false>(const HeadSum&, void*);
template const char* sum_heads<true>(const HeadSum&, void*);

}  // namespace fa
