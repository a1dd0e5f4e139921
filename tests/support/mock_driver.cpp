// A mock of NVIDIA's driver, with one GPU of the arch MOCK_ARCH that runs nothing.
// It finds kernels by name in real cubins, and prints the name of each that is launched.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>

static thread_local void* current_context;  // as in the real driver, a new thread has none

static int give(int* place, int value) { return *place = value, 0; }
static int give(void** place, void* value) { return *place = value, 0; }

extern "C" {

int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int* version) { return give(version, 13000); }
int cuGetErrorString(int, const char** text) { return *text = "refused by the mock", 0; }
int cuCtxGetCurrent(void** context) { return give(context, current_context); }
int cuCtxSetCurrent(void* context) { return give(&current_context, context); }
int cuDevicePrimaryCtxRetain(void** context, int) { return give(context, stdout); }
int cuCtxGetDevice(int* device) { return give(device, 0); }
int cuKernelSetAttribute(int, int, void*, int) { return 0; }
int cuMemcpyAsync(void*, const void*, size_t, void*) { return 0; }
int cuMemsetD8Async(void*, unsigned char, size_t, void*) {
    return std::puts("launched memset") < 0;
}

int cuDeviceGetAttribute(int* value, int which, int) {
    constexpr int kMultiprocessors = 16, kMajor = 75, kMinor = 76;
    const int arch = std::atoi(std::getenv("MOCK_ARCH"));
    if (which == kMajor || which == kMinor)
        return give(value, which == kMajor ? arch / 10 : arch % 10);
    return give(value, which == kMultiprocessors ? 108 : 163 * 1024);  // or else shared memory
}

int cuLibraryLoadData(void** library, const char* image) {
    if (std::memcmp(image, "\177ELF", 4) != 0) return 200;
    const auto sections = reinterpret_cast<const uint16_t*>(image + 58);  // their size and number
    const size_t size = *reinterpret_cast<const uint64_t*>(image + 40) + sections[0] * sections[1];
    return give(library, new std::string(image, size));
}

int cuLibraryLoadFromFile(void** library, const char* path) {
    std::ifstream file(path);
    return give(library, new std::string(std::istreambuf_iterator<char>(file), {}));
}

int cuLibraryGetKernel(void** kernel, const std::string* library, const char* name) {
    const bool is_there = library->find(".text." + std::string(name) + '\0') != std::string::npos;
    return is_there ? give(kernel, strdup(name)) : 500;
}

bool mock_has_peer_access;
int cuPointerGetAttribute(void*, int, void*) { return !mock_has_peer_access; }

// The latest launch's stream, and the start of its first parameter.
void* mock_stream;
char mock_parameter[512];
// If set, it is told of each launch: its grid, block and shared memory, and its parameters.
void (*mock_on_launch)(const char* kernel, const int* shape, void** parameters);

int cuLaunchKernel(const char* kernel, int x, int y, int z, int i, int j, int k, int bytes,
                   void* stream, void** parameters) {
    const int shape[] = {x, y, z, i, j, k, bytes};
    if (mock_on_launch) return mock_on_launch(kernel, shape, parameters), 0;
    mock_stream = stream;
    std::memcpy(mock_parameter, parameters[0], sizeof mock_parameter);
    return std::printf("launched %s\n", kernel) < 0;
}
}
