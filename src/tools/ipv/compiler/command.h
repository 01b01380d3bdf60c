// mpicc's command line, taken apart.
#ifndef IPV_COMMAND_H
#define IPV_COMMAND_H

#include <string>
#include <vector>

namespace ipv
{

using Words = std::vector<std::string>;

// An option with its value, or a file.
struct Argument {
    enum Kind {
        Source,       // a C file
        OtherInput,   // any other file
        Output,       // -o
        Stage,        // -c, -S
        Preprocessor, // for Clang too
        CodeOption,   // for Clang too
        Other,        // for mpicc alone
    };
    Kind kind;
    Words words;
};

struct Command {
    std::vector<Argument> arguments;
    bool isQuiet = false;

    explicit Command(const Words &given);
    // The words of the arguments of these kinds, in their order.
    Words only(std::initializer_list<Argument::Kind> kinds) const;
    bool has(const std::string &word) const;
    bool generatesCode() const;
    bool links() const;
    bool wantsDebugInfo() const;
};

bool startsWith(const std::string &text, const std::string &prefix);
Words operator+(Words left, const Words &right);

} // namespace ipv

#endif
