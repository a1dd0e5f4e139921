// Finds fa-cache, and runs it as a child process. cli/first_call.py is the other side.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace fa {

struct Answer {
    std::vector<std::string> cubins;
    bool has_short_philox = false;
};

// Runs `fa-cache first-call RECORD ARGUMENTS...` and waits for it. Throws a Failure.
Answer ask_helper(const std::filesystem::path& record, const std::vector<std::string>& arguments);

}  // namespace fa
