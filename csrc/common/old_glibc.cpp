// Private copies of the symbols that glibc has gained since 2.17, and that our code or a static
// libstdc++ refers to. Each is written in terms of what 2.17 has.
#include <sys/syscall.h>
#include <unistd.h>

#if defined(__GLIBC__) && defined(SYS_newfstatat)

// Declared here, since glibc's headers would rename them.
extern "C" {
long strtol(const char*, char**, int);
unsigned long strtoul(const char*, char**, int);
}

#pragma GCC visibility push(hidden)
extern "C" {

#if __GLIBC_PREREQ(2, 32)
char __libc_single_threaded = 0;  // only a hint that locks can be skipped
#endif

#if __GLIBC_PREREQ(2, 33)
constexpr int kWorkingFolder = -100, kNoFollow = 0x100;
int stat(const char* path, void* to) {
    return syscall(SYS_newfstatat, kWorkingFolder, path, to, 0);
}
int lstat(const char* path, void* to) {
    return syscall(SYS_newfstatat, kWorkingFolder, path, to, kNoFollow);
}
int fstat(int file, void* to) { return syscall(SYS_fstat, file, to); }
int stat64(const char* path, void* to) { return stat(path, to); }
int lstat64(const char* path, void* to) { return lstat(path, to); }
int fstat64(int file, void* to) { return fstat(file, to); }
#endif

#if __GLIBC_PREREQ(2, 38)  // these differ only in reading 0b101 as binary
long __isoc23_strtol(const char* text, char** end, int base) { return strtol(text, end, base); }
unsigned long __isoc23_strtoul(const char* text, char** end, int base) {
    return strtoul(text, end, base);
}
#endif
}
#pragma GCC visibility pop

#endif
