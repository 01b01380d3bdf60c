// What the driver needs of the compiler. It includes nothing of LLVM's.
#ifndef IPV_COMPILER_H
#define IPV_COMPILER_H

#include <cstdint>
#include <string>
#include <vector>

namespace ipv
{

using Words = std::vector<std::string>;

// Becomes the one line "WHERE: error: WHAT", and exit status 1.
struct Error {
    std::string where;
    std::string what;
};

// ---- pragma.cpp

// Each pragma becomes `if (MARKER(items, &comm or 0, address, number, ...)) ; else` before its
// loop. `items` has a line for each pair of arguments: an array's name, with its address and size,
// or a clause such as "every:", "keep:", "scratch:NAME" or "trust:NAME".
constexpr const char *MARKER = "__mpipmem_persist";

// Rewrites the pragmas in preprocessed source. False if there are none.
bool replacePragmas(std::string &source, bool isCxx);

// ---- units.cpp

// A source file, as Clang's front end leaves it. Each object file carries its own in a section, so
// that the link can transform the whole program.
struct Unit {
    std::string bitcode;
    Words options; // for generating its code
    uint64_t sourceHash = 0;
    bool hasPragma = false;
};

constexpr const char *UNIT_SECTION = ".mpipmem.ipv";

// An object file, which may be a member of an archive.
struct ObjectFile {
    std::vector<Unit> units;
    Words defined, undefined;
    bool hasVariables = false;
    bool isMember = false;
};

uint64_t hashText(const std::string &text);
std::string encode(const Unit &unit);
// Empty if the file is neither an object file nor an archive.
std::vector<ObjectFile> readObjects(const std::string &path);
// The symbols that a unit defines and needs.
ObjectFile describe(const Unit &unit);

// ---- calls.cpp

// Whether this function of the C, C++, MPI or BLAS libraries only works on what it is given.
bool isStateless(const std::string &function);

// ---- transform.cpp

struct Program {
    std::vector<Unit> units;
    Words statelessFunctions; // out of sight, but known to use no variables of their own
};

// Throws if a marked loop of this unit cannot be transformed, whatever it is linked with.
void checkLoops(const Unit &unit);
// Links the units, transforms their marked loops and writes bitcode. Returns the report.
std::string transform(const Program &program, const std::string &output, bool keepDebugInfo);

} // namespace ipv

#endif
