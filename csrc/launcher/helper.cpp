#include "helper.h"

#include "failure.h"

#ifdef _WIN32

fa::Answer fa::ask_helper(const std::filesystem::path&, const std::vector<std::string>&) {
    throw Failure{FA_MISSING_KERNELS, "kernels=on-demand needs Linux"};
}

#else

#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <sstream>

namespace fa {
namespace {

namespace fs = std::filesystem;
using Command = std::vector<std::string>;

[[noreturn]] void fail(const std::string& message) { throw Failure{FA_MISSING_KERNELS, message}; }

// The ways to run fa-cache, best first: that of the Python environment that we are installed in,
// the one that installed us, and the one on PATH.
std::vector<Command> commands(const fs::path& record) {
    std::vector<Command> found;
    for (fs::path folder = record; folder.has_relative_path(); folder = folder.parent_path()) {
        if (folder.filename() == "site-packages" || folder.filename() == "dist-packages") {
            found.push_back({folder.parent_path().parent_path().parent_path() / "bin/fa-cache"});
            break;
        }
    }
    std::ifstream listing(record / "command.txt");
    std::string python, script;
    if (getline(listing, python) && getline(listing, script) && !access(script.c_str(), R_OK)) {
        found.push_back({python, script});
    }
    found.push_back({"fa-cache"});
    return found;
}

// Starts `command` with `output` as its stdout. Returns 0 if there is no such program.
pid_t start(Command command, int output) {
    std::vector<char*> words;
    for (std::string& word : command) words.push_back(word.data());
    words.push_back(nullptr);

    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    // The program that we are in may block signals, or ignore its children's exits.
    sigset_t blocked, restored;
    sigemptyset(&blocked);
    sigemptyset(&restored);
    sigaddset(&restored, SIGCHLD);
    posix_spawnattr_t options;
    posix_spawnattr_init(&options);
    posix_spawnattr_setsigmask(&options, &blocked);
    posix_spawnattr_setsigdefault(&options, &restored);
    posix_spawnattr_setflags(&options, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

    pid_t child = 0;
    const int error = posix_spawnp(&child, words[0], &files, &options, words.data(), environ);
    posix_spawnattr_destroy(&options);
    posix_spawn_file_actions_destroy(&files);
    if (error == ENOENT || error == ENOTDIR || error == EACCES) return 0;
    if (error) fail("cannot run " + command[0] + ": " + std::strerror(error));
    return child;
}

struct Descriptor {
    int number;
    ~Descriptor() { close(number); }
};

// All that fa-cache prints, given these arguments.
std::string output_of(const fs::path& record, const Command& arguments) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC)) fail(std::string("cannot run fa-cache: ") + std::strerror(errno));
    const Descriptor reading{ends[0]};
    pid_t child = 0;
    {
        const Descriptor writing{ends[1]};
        for (Command command : commands(record)) {
            command.insert(command.end(), {"first-call", record});
            command.insert(command.end(), arguments.begin(), arguments.end());
            if ((child = start(command, writing.number))) break;
        }
    }
    if (!child) {
        fail(
            "it is not installed, and neither is fa-cache, which gets it. Install fa-cache in "
            "this environment or on PATH, or install flash-attention again with kernels=all");
    }
    std::string output;
    std::vector<char> buffer(1 << 16);
    for (ssize_t count; (count = read(reading.number, buffer.data(), buffer.size())) != 0;) {
        if (count > 0) output.append(buffer.data(), count);
        if (count < 0 && errno != EINTR) break;
    }
    // Its status is not used, because the program that we are in may collect that first.
    while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
    }
    return output;
}

// Lets Python's other threads run, if this one holds the interpreter's lock, as the binding does.
class WithoutPythonsLock {
  public:
    WithoutPythonsLock() {
        const auto running =
            function<void*()>("PyThreadState_GetUnchecked", "_PyThreadState_UncheckedGet");
        if (running && running() && !is_exiting() &&
            running() == function<void*()>("PyGILState_GetThisThreadState")()) {
            state_ = function<void*()>("PyEval_SaveThread")();
        }
    }

    ~WithoutPythonsLock() {
        if (!state_) return;
        // Python ends a thread that asks for the lock while it exits, which here would abort.
        while (is_exiting()) pause();
        function<void(void*)>("PyEval_RestoreThread")(state_);
    }

  private:
    // Null if this process has no Python. Some functions had another name before 3.13.
    template <class Signature>
    static Signature* function(const char* name, const char* former_name = "") {
        void* const found = dlsym(RTLD_DEFAULT, name);
        return reinterpret_cast<Signature*>(found ? found : dlsym(RTLD_DEFAULT, former_name));
    }

    static bool is_exiting() { return function<int()>("Py_IsFinalizing", "_Py_IsFinalizing")(); }

    void* state_ = nullptr;
};

// A line `fa-cache-answer KIND SIZE...`, and then a part of each size.
Answer parse(const std::string& output) {
    const std::string stopped = "fa-cache stopped with no answer. A later call tries again";
    const size_t start = output.find("fa-cache-answer ");
    size_t offset = output.find('\n', start);
    if (offset == std::string::npos) fail(stopped);
    std::istringstream line(output.substr(start, offset++ - start));
    std::string mark, kind;
    line >> mark >> kind;
    std::vector<std::string> parts;
    for (size_t size = 0; line >> size; offset += size) {
        if (size > output.size() - offset) fail(stopped);
        parts.push_back(output.substr(offset, size));
    }
    if (kind != "cubins" && kind != "short-philox") fail(parts.empty() ? stopped : parts[0]);
    return {std::move(parts), kind == "short-philox"};
}

}  // namespace

Answer ask_helper(const fs::path& record, const std::vector<std::string>& arguments) {
    const WithoutPythonsLock unlocked;
    return parse(output_of(record, arguments));
}

}  // namespace fa

#endif
