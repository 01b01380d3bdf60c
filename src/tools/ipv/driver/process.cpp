#include "process.h"

#include <cstring>
#include <fcntl.h>
#include <filesystem>
#include <fstream>
#include <spawn.h>
#include <sstream>
#include <sys/wait.h>
#include <unistd.h>

namespace ipv
{

int execute(const Words &command, const std::string &log)
{
    std::vector<char *> argv;
    for (const std::string &word : command)
        argv.push_back(const_cast<char *>(word.c_str()));
    argv.push_back(nullptr);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    if (!log.empty()) {
        posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(),
                                         O_WRONLY | O_CREAT | O_TRUNC, 0600);
        posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    }
    pid_t child = 0;
    int status = 0;
    int error = posix_spawnp(&child, argv[0], &actions, nullptr, argv.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error || waitpid(child, &status, 0) < 0)
        throw Error{"mpipmem-ipv",
                    "cannot run " + command[0] + ": " + std::strerror(error ? error : errno)};
    return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}

void run(const Words &command)
{
    if (int status = execute(command))
        throw Failed{status};
}

std::string readFile(const std::string &path)
{
    std::ostringstream text;
    text << std::ifstream(path).rdbuf();
    return text.str();
}

TemporaryFiles::TemporaryFiles()
    : directory(std::filesystem::temp_directory_path() / "mpipmem-ipv-XXXXXX")
{
    if (!mkdtemp(directory.data()))
        throw Error{directory, std::strerror(errno)};
}

TemporaryFiles::~TemporaryFiles()
{
    std::error_code ignored;
    std::filesystem::remove_all(directory, ignored);
}

std::string TemporaryFiles::name(const std::string &suffix)
{
    return directory + "/" + std::to_string(files++) + suffix;
}

std::string TemporaryFiles::write(const std::string &suffix, const std::string &contents)
{
    std::string path = name(suffix);
    if (!(std::ofstream(path) << contents << std::flush))
        throw Error{path, "cannot be written"};
    return path;
}

} // namespace ipv
