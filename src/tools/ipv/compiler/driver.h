// What the command line's side of mpipmem-ipv needs. It includes nothing of LLVM's.
#ifndef IPV_DRIVER_H
#define IPV_DRIVER_H

#include <string>
#include <vector>

namespace ipv
{

// Becomes the one line "WHERE: error: WHAT", and exit status 1.
struct Error {
    std::string where;
    std::string what;
};

// Each pragma becomes `if (MARKER(names, &comm or 0, &u[first], bytes, ...)) ; else` before its
// loop. `names` holds one name a line.
constexpr const char *MARKER = "__mpipmem_persist";

// Rewrites the pragmas in preprocessed C. False if there are none.
bool replacePragmas(std::string &source);

// Links bitcode files, transforms their marked loops and writes bitcode to `output`. `source` is
// their text, which tells this program from others. Returns the report.
std::string transform(const std::vector<std::string> &inputs, const std::string &source,
                      const std::string &output, bool keepDebugInfo);

} // namespace ipv

#endif
