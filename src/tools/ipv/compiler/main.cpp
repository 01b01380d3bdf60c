// mpipmem-ipv: mpicc, except that C files with `#pragma mpipmem` go through Clang and are
// transformed.
#include "config.h"

#include "command.h"
#include "driver.h"

#include <algorithm>
#include <cstring>
#include <fcntl.h>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <spawn.h>
#include <sstream>
#include <sys/wait.h>
#include <unistd.h>

namespace fs = std::filesystem;

namespace ipv
{
namespace
{

constexpr const char *USAGE = R"(usage: mpipmem-ipv [--quiet] MPICC-ARGUMENTS...

Compiles and links as mpicc does. The loop that follows

    #pragma mpipmem persist(u[0:n], v[0:m]) [comm(COMMUNICATOR)]

commits every iteration and, run again after a crash, resumes there. A report
on stderr says whether each array is versioned in place or copied, and why.

  --quiet     print no report
  --help      print this text
  --version   print the version

Run the program with MPIPMEM_VERBOSE=1 to see the bytes that it copies.
)";

// A tool has failed, and has said why.
struct Failed {
    int status;
};

// Runs a program. With `log`, all its output goes there.
int execute(const Words &command, const std::string &log = "")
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

class Scratch
{
  public:
    Scratch() : directory(fs::temp_directory_path() / "mpipmem-ipv-XXXXXX")
    {
        if (!mkdtemp(directory.data()))
            throw Error{directory, std::strerror(errno)};
    }
    Scratch(const Scratch &) = delete;
    ~Scratch()
    {
        std::error_code ignored;
        fs::remove_all(directory, ignored);
    }
    std::string file(const std::string &suffix)
    {
        return directory + "/" + std::to_string(files++) + suffix;
    }

  private:
    std::string directory;
    int files = 0;
};

// Where the headers and libraries are: in the build tree, or installed, perhaps since moved.
struct Installation {
    std::string include = IPV_INCLUDEDIR;
    std::string library = IPV_LIBDIR;
    std::string runtime;

    Installation()
    {
        fs::path here = fs::read_symlink("/proc/self/exe").parent_path();
        auto beside = [&](const char *directory) {
            return (here / fs::path(directory).lexically_relative(IPV_BINDIR)).lexically_normal();
        };
        bool isBuildTree = fs::exists(here / "mpipmem-uninstalled.pc");
        if (isBuildTree) {
            include = IPV_SRCDIR "/include";
            library = here / ".libs";
        } else if (fs::exists(beside(IPV_LIBDIR) / "libmpipmem-ipv.a")) {
            include = beside(IPV_INCLUDEDIR);
            library = beside(IPV_LIBDIR);
        }
        runtime = (isBuildTree ? here : fs::path(library)) / "libmpipmem-ipv.a";
    }

    Words linkFlags() const
    {
        const char *wraps = "-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=reallocarray,"
                            "--wrap=posix_memalign,--wrap=aligned_alloc,--wrap=free";
        return {wraps,
                "-x",
                "none",
                runtime,
                "-L" + library,
                "-Wl,-rpath," + library,
                "-Wl,-u,MPI_Init,--push-state,--no-as-needed,-lmpipmem,--pop-state",
                "-pthread"};
    }
};

Words split(const std::string &text)
{
    std::istringstream stream(text);
    return {std::istream_iterator<std::string>(stream), {}};
}

// mpicc would drop the pragma without a word.
void rejectOtherLanguage(const fs::path &path)
{
    static const Words suffixes = {".cc", ".cpp", ".cxx", ".C", ".i", ".ii"};
    if (std::find(suffixes.begin(), suffixes.end(), path.extension()) == suffixes.end())
        return;
    std::string text = readFile(path);
    size_t at = text.find("pragma mpipmem");
    if (at != std::string::npos)
        throw Error{path.string() + ":" +
                        std::to_string(1 + std::count(text.data(), &text[at], '\n')),
                    "the pragma works only in C source files"};
}

class Build
{
  public:
    explicit Build(Command given) : command(std::move(given))
    {
        mpicc = {IPV_MPICC, "-Wno-unknown-pragmas", "-idirafter", installation.include};
        // Fused multiply-adds would change results from those of the plain build.
        clang = Words{IPV_CLANG, "-w", "-Qunused-arguments", "-ffp-contract=off", "-fPIE"} +
                command.only({Argument::CodeOption});
    }

    void run()
    {
        bool links = command.links();
        std::vector<Unit> units;
        for (Argument &argument : command.arguments) {
            if (argument.kind == Argument::Source && command.generatesCode())
                units.push_back(preprocess(argument));
            else if (argument.kind == Argument::OtherInput)
                rejectOtherLanguage(argument.words[0]);
        }
        if (links)
            compileTogether(units);
        else
            compileApart(units);
        if (!units.empty() && !links &&
            command.only({Argument::Source, Argument::OtherInput}).empty())
            return;
        Words words = mpicc;
        for (const Argument &argument : command.arguments)
            words = words + argument.words;
        ipv::run(links ? words + installation.linkFlags() + split(IPV_LIBS) + openMpFlags()
                       : words);
    }

  private:
    struct Unit {
        Argument *source;
        std::string text; // preprocessed; empty if Clang could not read it
        bool hasPragma;
    };

    const Words &mpiFlags()
    {
        if (cachedMpiFlags.empty()) {
            std::string log = scratch.file(".txt");
            execute({IPV_MPICC, "-show"}, log);
            cachedMpiFlags = Command(split(readFile(log))).only({Argument::Preprocessor}) +
                             Words{"-idirafter", installation.include};
        }
        return cachedMpiFlags;
    }

    Unit preprocess(Argument &source)
    {
        std::string path = scratch.file(".i");
        // Under -fms-extensions, Clang expands the macros in pragmas that it does not know.
        Words words = clang + command.only({Argument::Preprocessor}) + mpiFlags() +
                      Words{"-E", "-fms-extensions", "-o", path, "-x", "c", source.words[0]};
        if (execute(words, scratch.file(".txt")) != 0) {
            // What only GCC can read is left to it, unless the pragma would be lost.
            if (readFile(source.words[0]).find("pragma mpipmem") != std::string::npos)
                ipv::run(words);
            return {&source, "", false};
        }
        Unit unit{&source, readFile(path), false};
        unit.hasPragma = replacePragmas(unit.text);
        return unit;
    }

    // mpicc gives the warnings and dependency files that a plain build would.
    void check(const Unit &unit) const
    {
        Words output =
            command.links() ? Words{} : command.only({Argument::Stage, Argument::Output});
        ipv::run(mpicc +
                 command.only({Argument::Preprocessor, Argument::CodeOption, Argument::Other}) +
                 output + Words{"-fsyntax-only", unit.source->words[0]});
    }

    void compile(const std::vector<Unit> &units, const std::string &stage,
                 const std::string &output)
    {
        if (command.has("-fopenmp") && openMpFlags().empty())
            throw Error{"mpipmem-ipv",
                        "-fopenmp needs LLVM's OpenMP runtime (Debian: libomp-14-dev)"};
        Words modules;
        std::string text;
        for (const Unit &unit : units) {
            check(unit);
            std::string source = scratch.file(".i");
            if (!(std::ofstream(source) << unit.text << std::flush))
                throw Error{source, "cannot be written"};
            modules.push_back(scratch.file(".bc"));
            // -O2 brings the alias information that kernels are found with; -g, their lines.
            ipv::run(clang + Words{"-O2", "-g", "-gdwarf-4", "-fno-sanitize=all", "-c",
                                   "-emit-llvm", "-Xclang", "-disable-llvm-passes", "-Xclang",
                                   "-disable-lifetime-markers", "-o", modules.back(), source});
            text += unit.text;
        }
        std::string transformed = scratch.file(".bc");
        std::string report = transform(modules, text, transformed, command.wantsDebugInfo());
        ipv::run(clang + Words{"-fno-sanitize=all", stage, "-o", output, transformed});
        if (!command.isQuiet)
            std::cerr << report;
    }

    // The C files of one program become one module, so that arrays are followed across them.
    void compileTogether(const std::vector<Unit> &all)
    {
        std::vector<Unit> units;
        std::copy_if(all.begin(), all.end(), std::back_inserter(units),
                     [](const Unit &unit) { return !unit.text.empty(); });
        if (std::none_of(units.begin(), units.end(),
                         [](const Unit &unit) { return unit.hasPragma; }))
            return;
        std::string object = scratch.file(".o");
        compile(units, "-c", object);
        for (const Unit &unit : units)
            unit.source->words.clear();
        units.front().source->words = {"-Wl," + object}; // whatever -x is in force
    }

    void compileApart(const std::vector<Unit> &units)
    {
        for (const Unit &unit : units) {
            if (!unit.hasPragma)
                continue;
            bool isAssembly = command.has("-S");
            Words given = command.only({Argument::Output});
            std::string output = fs::path(unit.source->words[0])
                                     .filename()
                                     .replace_extension(isAssembly ? ".s" : ".o");
            if (!given.empty() && units.size() > 1)
                throw Error{"mpipmem-ipv", "-o cannot go with -c or -S and several files"};
            if (!given.empty())
                output = given.back().substr(given.size() == 1 ? 2 : 0);
            compile({unit}, isAssembly ? "-S" : "-c", output);
            unit.source->words.clear();
        }
    }

    // Clang's OpenMP code calls LLVM's runtime, which serves GCC's code too.
    Words openMpFlags() const
    {
        if (!command.has("-fopenmp") || !fs::exists(IPV_LLVM_LIBDIR "/libomp.so"))
            return {};
        return {IPV_LLVM_LIBDIR "/libomp.so", "-Wl,-rpath," IPV_LLVM_LIBDIR};
    }

    Command command;
    Installation installation;
    Scratch scratch;
    Words mpicc, clang, cachedMpiFlags;
};

int start(const Words &words)
{
    Command command(words);
    if (command.has("--help") || command.has("-h")) {
        std::cout << USAGE;
    } else if (command.has("--version")) {
        std::cout << "mpipmem-ipv " PACKAGE_VERSION "\n";
    } else if (command.arguments.empty()) {
        std::cerr << USAGE;
        return 2;
    } else {
        Build(command).run();
    }
    return 0;
}

} // namespace
} // namespace ipv

int main(int argc, char **argv)
{
    try {
        return ipv::start({argv + 1, argv + argc});
    } catch (const ipv::Error &error) {
        std::cerr << error.where << ": error: " << error.what << "\n";
    } catch (const ipv::Failed &failed) {
        return failed.status;
    } catch (const std::exception &exception) {
        std::cerr << "mpipmem-ipv: error: " << exception.what() << "\n";
    }
    return 1;
}
