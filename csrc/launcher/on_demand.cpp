#include "on_demand.h"

#include "cubins.h"
#include "entries.h"
#include "launch.h"
#include "pieces.h"

namespace fa {
namespace {

thread_local const CurrentCall* current_call = nullptr;
thread_local std::vector<std::string>* rehearsed = nullptr;

// The kernels that a call launches. A backward call starts with a small helper, and knowing the
// rest lets one compile make them all.
template <class Params>
std::vector<std::string> rehearse(const CurrentCall& call) {
    Params params = *static_cast<Params*>(call.params);
    std::vector<std::string> names;
    struct Ending {
        ~Ending() { rehearsed = nullptr; }
    } ending;
    rehearsed = &names;
    run_host_code(call.family, &params, nullptr);
    return names;
}

std::pair<std::string, std::string> piece_and_features(const CurrentCall& call) {
    const ForwardParams& params = *static_cast<ForwardParams*>(call.params);
    std::string words = feature_words(features_used(params));
    if (params.is_causal) words = words.empty() ? "causal" : "causal," + words;
    return {piece_path(name_for(call.family, params)).filename().string(), words};
}

}  // namespace

CurrentCall::CurrentCall(fa_family family, void* params) : family(family), params(params) {
    current_call = this;
}

CurrentCall::~CurrentCall() { current_call = nullptr; }

std::vector<std::string>* rehearsal() { return rehearsed; }

std::string describe_call() {
    const auto [piece, words] = piece_and_features(*current_call);
    return words.empty() ? piece : piece + " (" + words + ")";
}

void demand_kernel(const char* name) {
    const CurrentCall& call = *current_call;
    const auto [piece, words] = piece_and_features(call);
    std::vector<std::string> arguments{piece, "--features=" + words, name};
    const auto others =
        call.family == FA_BWD ? rehearse<BackwardParams>(call) : rehearse<ForwardParams>(call);
    arguments.insert(arguments.end(), others.begin(), others.end());
    try {
        const Answer answer = ask_helper(arguments);
        for (const std::string& cubin : answer.parts) {
            load_cubin(cubin, {params_size(call.family), answer.kind == "short-philox"});
        }
    } catch (const Failure& failure) {
        throw Failure{FA_MISSING_KERNELS, "cannot get a flash-attention kernel of " +
                                              describe_call() + ": " + failure.message};
    }
}

}  // namespace fa
