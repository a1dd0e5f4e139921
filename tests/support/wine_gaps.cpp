// Preloaded into Wine, this mends three of its system calls that keep Zig from running.
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

#include <cstdint>

using Word = uintptr_t;
using Call = int(Word, ...);

static void* ntdll;

static Call* wines(const char* name) { return reinterpret_cast<Call*>(dlsym(ntdll, name)); }

// Wine's refuses the status block that Windows requires, and has another code for a conflict.
static int lock(Word file, Word event, Word callback, Word context, Word, Word offset, Word size,
                Word key, Word at_once, Word is_exclusive) {
    constexpr int kConflict = 0xC0000054, kNotGranted = 0xC0000055;
    const int status = wines("NtLockFile")(file, event, callback, context, nullptr, offset, size,
                                           key, at_once, is_exclusive);
    return status == kConflict ? kNotGranted : status;
}

static int unlock(Word file, Word, Word offset, Word size) {
    return wines("NtUnlockFile")(file, nullptr, offset, size, nullptr);
}

// Wine's finds no path that is relative to an open folder.
static int query_attributes(const Word* path, Word result) {
    if (!path[1]) return wines("NtQueryAttributesFile")(Word(path), result);
    constexpr int kReadAttributes = 0x80, kShareAll = 7, kBasic = 4, kItsSize = 40;
    Word file, block[2];
    int status = wines("NtOpenFile")(Word(&file), kReadAttributes, path, block, kShareAll, 0);
    if (status) return status;
    status = wines("NtQueryInformationFile")(file, block, result, kItsSize, kBasic);
    return wines("NtClose")(file), status;
}

// The table of system calls lies before the library's dynamic section.
template <class Function>
static void replace(const char* name, Function* replacement) {
    auto slot = reinterpret_cast<Call**>(static_cast<link_map*>(ntdll)->l_ld);
    while (*slot != wines(name)) --slot;
    mprotect(reinterpret_cast<void*>(Word(slot) & -4096), 4096, PROT_READ | PROT_WRITE);
    *slot = reinterpret_cast<Call*>(replacement);
}

extern "C" void* dlopen(const char* path, int mode) {
    void* library = reinterpret_cast<decltype(&dlopen)>(dlsym(RTLD_NEXT, "dlopen"))(path, mode);
    if (library && !ntdll && dlsym(library, "NtLockFile")) {
        ntdll = library;
        replace("NtLockFile", lock);
        replace("NtUnlockFile", unlock);
        replace("NtQueryAttributesFile", query_attributes);
    }
    return library;
}
