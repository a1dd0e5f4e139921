// Preloaded into Wine, this fills a gap of Wine's that keeps Zig from running: its calls that lock
// a file refuse the status block that Windows requires. Here they are made without one.
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

#include <cstdint>

using Word = uintptr_t;
using Call = int(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word);

static Call *lock, *unlock;

static int lock_file(Word file, Word event, Word callback, Word context, Word, Word offset,
                     Word size, Word key, Word at_once, Word is_exclusive) {
    return lock(file, event, callback, context, 0, offset, size, key, at_once, is_exclusive);
}

static int unlock_file(Word file, Word, Word offset, Word size, Word, Word, Word, Word, Word,
                       Word) {
    return unlock(file, 0, offset, size, 0, 0, 0, 0, 0, 0);
}

// The table of system calls lies before the library's dynamic section.
static Call* replace(void* ntdll, const char* name, Call* replacement) {
    const auto original = reinterpret_cast<Call*>(dlsym(ntdll, name));
    auto slot = reinterpret_cast<Call**>(static_cast<link_map*>(ntdll)->l_ld);
    while (*slot != original) --slot;
    mprotect(reinterpret_cast<void*>(Word(slot) & -4096), 4096, PROT_READ | PROT_WRITE);
    *slot = replacement;
    return original;
}

extern "C" void* dlopen(const char* path, int mode) {
    void* library = reinterpret_cast<decltype(&dlopen)>(dlsym(RTLD_NEXT, "dlopen"))(path, mode);
    if (library && !lock && dlsym(library, "NtLockFile")) {
        lock = replace(library, "NtLockFile", lock_file);
        unlock = replace(library, "NtUnlockFile", unlock_file);
    }
    return library;
}
