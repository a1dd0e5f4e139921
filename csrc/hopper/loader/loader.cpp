// Gives the address of a piece's function for the current device: see fa_protocol.h.
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>
#include <mutex>

#include "driver.h"
#include "failure.h"
#include "helper.h"
#include "lookup.h"
#include "fa_protocol.h"

extern "C" const char* fa_find(const char* piece, const char* function, void** address) noexcept;

namespace fa {
namespace {

[[noreturn]] void fail(const std::string& message) { throw Failure{FA_MISSING_KERNELS, message}; }

// The arch in the labels of the pieces that a device runs.
std::string arch_for(int device) {
    constexpr int kMajor = 75, kMinor = 76;  // the driver's attributes
    int major = 0, minor = 0;
    driver::cuDeviceGetAttribute(&major, kMajor, device);
    driver::cuDeviceGetAttribute(&minor, kMinor, device);
    const int own = major * 10 + minor;
    if (own == 90) return "sm90a";
    const std::vector<int> archs = archs_that_run_on(own);
    if (std::count(archs.begin(), archs.end(), 80)) return "sm80";
    fail("FlashAttention-3 does not run on this GPU, which is sm" + std::to_string(own) +
         ". FlashAttention-2 may");
}

// Has fa-cache get a piece, and loads it from memory, so that this program writes no file.
void* open_on_demand(const std::string& label, const char* function) {
    try {
        const std::string library = ask_helper({label, function}).parts.at(0);
        // It stays open: a library is known by its path, so no other may get this number.
        constexpr unsigned kCloseOnExec = 1;
        const int file = static_cast<int>(syscall(SYS_memfd_create, label.c_str(), kCloseOnExec));
        if (file < 0 || write(file, library.data(), library.size()) != ssize_t(library.size())) {
            fail(std::strerror(errno));
        }
        if (void* entry = open_library("/proc/self/fd/" + std::to_string(file))) return entry;
        fail("loading it needs /proc");
    } catch (const Failure& failure) {
        fail("cannot get FlashAttention-3's kernels " + label + ": " + failure.message);
    }
}

const Function* load(const std::string& piece, const char* function, int device) {
    const std::string arch = arch_for(device), label = piece + "-" + arch;
    void* entry = open_library(library_path(label));
    if (!entry && is_on_demand()) entry = open_on_demand(label, function);
    if (entry) return reinterpret_cast<ListFunctions>(entry)(fa_find);
    fail("FlashAttention-3's kernels " + piece + " for " + arch + " are not installed (in " +
         pieces_folder().string() + "). Install them with fa-cache: archs=" + arch +
         " and kernels=all, or add +" + piece + " or +on-demand to your kernels");
}

// The functions of a piece on the current device. Each device looks for a piece once.
const Function* functions_of(const char* piece, const char* function) {
    static std::mutex mutex;
    static auto& loaded = *new std::map<std::pair<int, std::string>, const Function*>;
    const std::pair<int, std::string> key(driver::current_device(), piece);
    std::unique_lock lock(mutex);
    if (const auto found = loaded.find(key); found != loaded.end()) return found->second;
    // A compile takes minutes, and other threads must go on. If two race, either result will do.
    lock.unlock();
    const Function* functions = load(piece, function, key.first);
    lock.lock();
    return loaded.emplace(key, functions).first->second;
}

void* address_of(const char* piece, const char* function) {
    for (const Function* each = functions_of(piece, function); each->name; ++each) {
        if (std::strcmp(each->name, function) == 0) return each->address;
    }
    fail(std::string("FlashAttention-3's kernels ") + piece + " have no " + function +
         ", so they were built from another source. Install them again");
}

}  // namespace
}  // namespace fa

const char* fa_find(const char* piece, const char* function, void** address) noexcept {
    static thread_local char text[8192];
    try {
        // Upstream has the driver describe its tensors before anything gives a new thread a
        // context. That would fail, and the kernel would then break CUDA for the whole process.
        fa::driver::require_context();
        *address = fa::address_of(piece, function);
        return nullptr;
    } catch (const fa::Failure& failure) {
        std::snprintf(text, sizeof text, "%s", failure.message.c_str());
    } catch (const std::exception& error) {
        std::snprintf(text, sizeof text, "%s", error.what());
    }
    return text;
}
