// mpicc's command line, taken apart.
#ifndef IPV_COMMAND_H
#define IPV_COMMAND_H

#include "tools/ipv/compiler/compiler.h"

namespace ipv
{

// An option with its value, or a file.
struct Argument {
    enum Kind {
        Source,       // a C or C++ file
        OtherInput,   // any other file
        Output,       // -o
        Stage,        // -c, -S
        Preprocessor, // for Clang too
        CodeOption,   // for Clang too
        Other,        // for mpicc alone
    };
    Kind kind;
    Words words;
    bool isCxx = false;
};

struct Command {
    std::vector<Argument> arguments;
    bool isQuiet = false;

    explicit Command(const Words &line);
    // The words of the arguments of these kinds, in their order.
    Words only(std::initializer_list<Argument::Kind> kinds) const;
    Words all() const;
    // The archive that an argument -lNAME stands for in one of the -L directories, or "".
    std::string archiveOf(const Argument &argument) const;
    bool has(const std::string &word) const;
    bool generatesCode() const;
    bool links() const;
    bool wantsDebugInfo() const;
};

bool startsWith(const std::string &text, const std::string &prefix);
Words operator+(Words left, const Words &right);

} // namespace ipv

#endif
