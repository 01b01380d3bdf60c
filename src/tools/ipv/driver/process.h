// Runs the compilers, and keeps their intermediate files.
#ifndef IPV_PROCESS_H
#define IPV_PROCESS_H

#include "tools/ipv/compiler/compiler.h"

namespace ipv
{

// A tool has failed, and has said why.
struct Failed {
    int status;
};

// Returns a program's exit status. With `log`, all its output goes there.
int execute(const Words &command, const std::string &log = "");
// Throws Failed unless that is 0.
void run(const Words &command);

std::string readFile(const std::string &path);

class TemporaryFiles
{
  public:
    TemporaryFiles();
    TemporaryFiles(const TemporaryFiles &) = delete;
    ~TemporaryFiles();
    std::string name(const std::string &suffix);
    std::string write(const std::string &suffix, const std::string &contents);

  private:
    std::string directory;
    int files = 0;
};

} // namespace ipv

#endif
