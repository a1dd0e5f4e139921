#include "launch.h"

#include <atomic>
#include <cstring>
#include <fstream>
#include <memory>
#include <sstream>
#include <unordered_map>

#include "driver.h"
#include "on_demand.h"
#include "philox_state.h"
#include "pieces.h"

// Nothing here takes a lock, so one thread's first call never holds up another's. Threads that race
// may each load the same file, and either copy will do. Nothing is ever unloaded.
namespace fa {
namespace {

struct Library {
    ParamsForm form;
    void* handle;  // it belongs to no context, so it serves every context of the device
    const Library* next;
};

struct Kernel {
    void* handle;
    ParamsForm form;
    std::atomic<int> shared_bytes_allowed;
};

// Each device has its own, since GPUs may differ in arch and a kernel's attributes are per device.
std::atomic<const Library*> libraries[kMaxDevices];
std::atomic<Kernel*>* const kernels = new std::atomic<Kernel*>[kMaxDevices * kKernelCount]();

// Where a host function is in kKernelNames.
size_t index_of(const void* function) {
    static const auto* const indexes = [] {
        auto* all = new std::unordered_map<const void*, size_t>;
        for (size_t index = 0; index < kKernelCount; ++index) {
            all->emplace(reinterpret_cast<const void*>(kKernelNames[index].function), index);
        }
        if (all->size() == kKernelCount) return all;
        throw Failure{FA_INTERNAL_ERROR, "the linker has merged kernels: link with no --icf=all"};
    }();
    return indexes->at(function);
}

// Null if no cubin that is loaded has it.
std::unique_ptr<Kernel> find_kernel(const char* name, int device) {
    constexpr int kNotFound = 500;
    for (const Library* library = libraries[device]; library; library = library->next) {
        void* handle = nullptr;
        const int status = driver::cuLibraryGetKernel.status(&handle, library->handle, name);
        if (status == kNotFound) continue;
        driver::check(status);
        return std::unique_ptr<Kernel>(new Kernel{handle, library->form, {0}});
    }
    return nullptr;
}

std::unique_ptr<Kernel> get_kernel(const char* name, int device) {
    std::unique_ptr<Kernel> found = find_kernel(name, device);
    if (!found && is_on_demand()) {
        demand_kernel(name);
        found = find_kernel(name, device);
    }
    if (found) return found;
    throw Failure{FA_MISSING_KERNELS,
                  "this call needs a flash-attention kernel of " + describe_call() +
                      " that is not installed: " + name +
                      ". With kernels=used, other lengths or options may need other kernels: make "
                      "this call once with kernels=on-demand, and then install again"};
}

Kernel& kernel_for(const void* function, int device) {
    const size_t index = index_of(function);
    std::atomic<Kernel*>& slot = kernels[device * kKernelCount + index];
    Kernel* known = slot;
    if (known) return *known;
    // The first to be found stays, so that its attributes are set on the one that is launched.
    std::unique_ptr<Kernel> found = get_kernel(kKernelNames[index].name, device);
    return slot.compare_exchange_strong(known, found.get()) ? *found.release() : *known;
}

// Rewrites upstream's struct for kernels that were compiled against PyTorch before 2.10, whose
// dropout state has a 32-bit offset and is 8 bytes shorter.
void shorten_philox([[maybe_unused]] ForwardParams& params, [[maybe_unused]] size_t size) {
#ifndef FA_LACKS_PHILOX_ARGS
    struct ShortPhiloxState {
        PhiloxState::Word seed, offset;
        uint32_t offset_in_graph;
        bool captured;
    };
    char* const start = reinterpret_cast<char*>(&params.philox_args);
    const char* const rest = start + sizeof(PhiloxState);
    PhiloxState state;
    std::memcpy(&state, start, sizeof state);
    require(params.p_dropout >= 1 || !state.captured || state.offset_in_graph <= UINT32_MAX,
            "this graph draws more random numbers than the imported kernels can count");
    const ShortPhiloxState shorter{state.seed, state.offset,
                                   static_cast<uint32_t>(state.offset_in_graph), state.captured};
    std::memcpy(start, &shorter, sizeof shorter);
    std::memmove(start + sizeof shorter, rest, reinterpret_cast<char*>(&params) + size - rest);
#endif
}

void add_library(void* handle, const ParamsForm& form) {
    std::atomic<const Library*>& first = libraries[driver::current_device()];
    Library* const library = new Library{form, handle, first};
    while (!first.compare_exchange_weak(library->next, library)) {
    }
}

}  // namespace

void load_cubin_file(const std::filesystem::path& path, const ParamsForm& form) {
#ifdef _WIN32  // where the driver could not be given every path, as it takes no wide text
    std::ostringstream image;
    image << std::ifstream(path, std::ios::binary).rdbuf();
    load_cubin(image.str(), form);
#else
    void* handle = nullptr;
    driver::cuLibraryLoadFromFile(&handle, path.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0);
    add_library(handle, form);
#endif
}

void load_cubin(const std::string& image, const ParamsForm& form) {
    void* handle = nullptr;  // the driver keeps a copy of its own
    driver::cuLibraryLoadData(&handle, image.data(), nullptr, nullptr, 0, nullptr, nullptr, 0);
    add_library(handle, form);
}

cudaError_t set_attribute(const void* function, cudaFuncAttribute attribute, int value) {
    if (rehearsal()) return cudaSuccess;
    const int device = driver::current_device();
    Kernel& kernel = kernel_for(function, device);
    // Upstream sets this one before every launch, and the driver takes a lock for it.
    const bool is_shared_memory = attribute == cudaFuncAttributeMaxDynamicSharedMemorySize;
    if (is_shared_memory && value <= kernel.shared_bytes_allowed) return cudaSuccess;
    driver::cuKernelSetAttribute(attribute, value, kernel.handle, device);
    if (is_shared_memory) kernel.shared_bytes_allowed = value;
    return cudaSuccess;
}

void launch_kernel(const void* function, const Shape& shape, void** arguments) {
    if (rehearsal()) return rehearsal()->push_back(kKernelNames[index_of(function)].name);
    const Kernel& kernel = kernel_for(function, driver::current_device());
    if (kernel.form.has_short_philox) {
        shorten_philox(*static_cast<ForwardParams*>(arguments[0]), kernel.form.size);
    }
    launch_handle(kernel.handle, shape, arguments);
}

void launch_handle(void* handle, const Shape& shape, void** arguments) {
    const auto& [grid, block, shared_bytes, stream] = shape;
    driver::require_context();
    driver::cuLaunchKernel(handle, grid.x, grid.y, grid.z, block.x, block.y, block.z,
                           static_cast<unsigned>(shared_bytes), stream, arguments, nullptr);
}

}  // namespace fa
