// mpipmem-ipv: mpicc, except that a program with `#pragma mpipmem` goes through Clang and is
// transformed. That happens when it is linked, and all its sources are in sight.
#include "config.h"

#include "command.h"
#include "process.h"

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <iterator>
#include <optional>
#include <set>
#include <sstream>

namespace fs = std::filesystem;

namespace ipv
{
namespace
{

constexpr const char *USAGE = R"(usage: mpipmem-ipv [--quiet] MPICC-ARGUMENTS...

Compiles and links C and C++ as mpicc does. The loop that follows

    #pragma mpipmem persist(u[0:n], v[0:m]) [every(N|auto)] [keep]
                    [comm(COMMUNICATOR)] [scratch(w[0:n])] [trust(FUNCTION)]

commits every iteration and, run again after a crash, resumes there. Build all
of the program with it. When it links, a report on stderr says what is saved,
whether each array is versioned in place or copied, and why.

  --quiet     print no report
  --help      print this text
  --version   print the version

Run the program with MPIPMEM_VERBOSE=1 to see the bytes that it copies.
)";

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
                            "--wrap=posix_memalign,--wrap=aligned_alloc,--wrap=memalign,"
                            "--wrap=strdup,--wrap=free,--wrap=MPI_Alloc_mem,--wrap=MPI_Free_mem";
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

bool contains(const Words &words, const std::string &word)
{
    return std::find(words.begin(), words.end(), word) != words.end();
}

// mpicc would drop the pragma without a word.
void rejectPreprocessed(const fs::path &path)
{
    std::string text = contains({".i", ".ii"}, path.extension()) ? readFile(path) : "";
    size_t at = text.find("pragma mpipmem");
    if (at != std::string::npos)
        throw Error{path.string() + ":" +
                        std::to_string(1 + std::count(text.data(), &text[at], '\n')),
                    "the pragma works only in source files that are not yet preprocessed"};
}

// Leaves of the archives' members those that the linker would take.
std::vector<ObjectFile> selectMembers(const std::vector<ObjectFile> &all)
{
    std::vector<ObjectFile> taken;
    std::vector<bool> isTaken(all.size());
    std::set<std::string> defined;
    std::set<std::string> needed{"main"};
    auto isMissing = [&](const std::string &name) {
        return needed.count(name) && !defined.count(name);
    };
    auto take = [&](size_t i) {
        isTaken[i] = true;
        taken.push_back(all[i]);
        defined.insert(all[i].defined.begin(), all[i].defined.end());
        needed.insert(all[i].undefined.begin(), all[i].undefined.end());
    };
    for (size_t i = 0; i < all.size(); i++)
        if (!all[i].isMember)
            take(i);
    for (size_t before = SIZE_MAX; before != taken.size();) {
        before = taken.size();
        for (size_t i = 0; i < all.size(); i++)
            if (!isTaken[i] && std::any_of(all[i].defined.begin(), all[i].defined.end(), isMissing))
                take(i);
    }
    return taken;
}

// The first marked unit's options, with the most optimization that any unit asks for.
Words codeOptions(const std::vector<Unit> &units)
{
    static const Words levels = {"-O0", "-Og", "-O", "-O1", "-Os", "-O2"};
    auto rank = [](const std::string &level) {
        return std::find(levels.begin(), levels.end(), level) - levels.begin();
    };
    Words options;
    std::string highest = "-O0";
    for (const Unit &unit : units) {
        std::string level = "-O0";
        for (const std::string &option : unit.options)
            level = startsWith(option, "-O") ? option : level;
        highest = rank(level) > rank(highest) ? level : highest;
        if (unit.hasPragma && options.empty())
            options = unit.options;
    }
    return options + Words{highest};
}

class Build
{
  public:
    explicit Build(Command given) : command(std::move(given))
    {
        mpicc = Words{IPV_MPICC, "-Wno-unknown-pragmas"} + ownFlags();
        // Fused multiply-adds would change results from those of the plain build.
        options = Words{"-ffp-contract=off", "-fPIE"} + command.only({Argument::CodeOption});
        for (std::string &option : options) // GCC takes any number
            if (option.size() == 3 && option > "-O3" && option <= "-O9")
                option = "-O3";
    }

    void run()
    {
        std::vector<Source> sources;
        for (Argument &argument : command.arguments) {
            if (argument.kind == Argument::Source && command.generatesCode())
                sources.push_back(preprocess(argument));
            else if (argument.kind == Argument::OtherInput)
                rejectPreprocessed(argument.words[0]);
        }
        if (command.links())
            link(sources);
        else
            compile(sources);
    }

  private:
    struct Source {
        Argument *argument;
        std::string path;
        std::string text; // preprocessed; empty if Clang could not read it
        bool hasPragma;
    };

    // MPI's old C++ bindings would need a library that mpicc does not link.
    Words ownFlags() const
    {
        return {"-idirafter", installation.include, "-DMPICH_SKIP_MPICXX", "-DOMPI_SKIP_MPICXX"};
    }

    const Words &mpiFlags()
    {
        if (cachedMpiFlags.empty()) {
            std::string log = files.name(".txt");
            execute({IPV_MPICC, "-show"}, log);
            cachedMpiFlags =
                Command(split(readFile(log))).only({Argument::Preprocessor}) + ownFlags();
        }
        return cachedMpiFlags;
    }

    static Words clang()
    {
        return {IPV_CLANG, "-w", "-Qunused-arguments"};
    }

    // GCC's default standard is newer than Clang's.
    Words clangFor(const Argument &source) const
    {
        return clang() + (source.isCxx ? Words{"-std=gnu++17"} : Words{}) + options;
    }

    Source preprocess(Argument &argument)
    {
        Source source{&argument, argument.words[0], "", false};
        std::string output = files.name(".i");
        // Under -fms-extensions, Clang expands the macros in pragmas that it does not know.
        Words words = clangFor(argument) + command.only({Argument::Preprocessor}) + mpiFlags() +
                      Words{"-E", "-fms-extensions", "-o", output} +
                      Words{"-x", argument.isCxx ? "c++" : "c", source.path};
        if (execute(words, files.name(".txt")) == 0) {
            source.text = readFile(output);
            source.hasPragma = replacePragmas(source.text, argument.isCxx);
        } else if (readFile(source.path).find("pragma mpipmem") != std::string::npos) {
            ipv::run(words);
        }
        return source;
    }

    // What only GCC can read is left to it, unless a pragma would be lost.
    std::optional<Unit> translate(const Source &source)
    {
        if (source.text.empty())
            return {};
        std::string input = files.write(source.argument->isCxx ? ".ii" : ".i", source.text);
        std::string output = files.name(".bc");
        // -O2 brings the alias information that kernels are found with; -g, lines and names.
        Words words = clangFor(*source.argument) +
                      Words{"-O2", "-g", "-gdwarf-4", "-fno-sanitize=all", "-c", "-emit-llvm"} +
                      Words{"-Xclang", "-disable-llvm-passes",
                            "-Xclang", "-disable-lifetime-markers",
                            "-o",      output,
                            input};
        if (source.hasPragma)
            ipv::run(words);
        else if (execute(words, files.name(".txt")) != 0)
            return {};
        return Unit{readFile(output), command.wantsDebugInfo() ? options + Words{"-g"} : options,
                    hashText(source.text), source.hasPragma};
    }

    // mpicc gives the warnings and dependency files that a plain build would.
    void check(const Source &source) const
    {
        Words output =
            command.links() ? Words{} : command.only({Argument::Stage, Argument::Output});
        ipv::run(mpicc +
                 command.only({Argument::Preprocessor, Argument::CodeOption, Argument::Other}) +
                 output + Words{"-fsyntax-only", source.path});
    }

    void generate(const Program &program, const std::string &stage, const std::string &output)
    {
        Words all = codeOptions(program.units);
        bool keepsDebugInfo = contains(all, "-g");
        std::string transformed = files.name(".bc");
        std::string report = transform(program, transformed, keepsDebugInfo);
        ipv::run(clang() + all + Words{"-fno-sanitize=all", stage, "-o", output, transformed});
        if (!command.isQuiet)
            std::cerr << report;
    }

    std::string outputOf(const Source &source) const
    {
        Words given = command.only({Argument::Output});
        if (!given.empty())
            return given.back().substr(given.size() == 1 ? 2 : 0);
        return fs::path(source.path).filename().replace_extension(command.has("-S") ? ".s" : ".o");
    }

    void embed(const Unit &unit, const std::string &object)
    {
        std::string section = UNIT_SECTION;
        if (fs::is_regular_file(object))
            ipv::run({"objcopy", "--add-section", section + "=" + files.write(".ipv", encode(unit)),
                      "--set-section-flags", section + "=exclude,readonly", object});
    }

    // A marked file's own code only lends its symbols to archives. It still calls the marker, so a
    // link by anything but mpipmem-ipv fails.
    void compileMarked(const Source &source)
    {
        check(source);
        Unit unit = *translate(source);
        if (command.has("-S"))
            return generate({{unit}, {}}, "-S", outputOf(source));
        checkLoops(unit);
        ipv::run(clang() + options +
                 Words{"-fno-sanitize=all", "-O0", "-c", "-o", outputOf(source),
                       files.write(".bc", unit.bitcode)});
        embed(unit, outputOf(source));
    }

    void compile(const std::vector<Source> &sources)
    {
        if (sources.size() > 1 && !command.only({Argument::Output}).empty())
            throw Error{"mpipmem-ipv", "-o cannot go with -c or -S and several files"};
        for (const Source &source : sources) {
            if (source.hasPragma) {
                compileMarked(source);
                source.argument->words.clear();
            }
        }
        if (sources.empty() || !command.only({Argument::Source, Argument::OtherInput}).empty())
            ipv::run(mpicc + command.all());
        for (const Source &source : sources)
            if (auto unit =
                    source.hasPragma || command.has("-S") ? std::nullopt : translate(source))
                embed(*unit, outputOf(source));
    }

    // The object files and archives of the command line, each with its argument.
    std::vector<std::pair<Argument *, ObjectFile>> readInputs()
    {
        std::vector<std::pair<Argument *, ObjectFile>> inputs;
        for (Argument &argument : command.arguments) {
            std::string path = argument.kind == Argument::OtherInput ? argument.words[0]
                                                                     : command.archiveOf(argument);
            for (const ObjectFile &file : readObjects(path)) {
                if (contains(file.undefined, "mpipmem_ipv_open"))
                    throw Error{path, "it is from an older mpipmem-ipv: rebuild it"};
                inputs.emplace_back(&argument, file);
            }
        }
        return inputs;
    }

    // Compiles all the units into one object file, which takes the place of those that they are
    // from.
    void replaceUnits(const std::vector<Source> &sources, std::vector<ObjectFile> objects)
    {
        std::string text;
        size_t first = objects.size();
        for (const Source &source : sources) {
            check(source);
            if (std::optional<Unit> unit = translate(source)) {
                objects.push_back(describe(*unit));
                source.argument->words.clear();
                text += source.text;
            }
        }
        for (size_t i = first; i < objects.size(); i++)
            objects[i].units[0].sourceHash = hashText(text); // as format 1 has it
        Program program;
        for (const ObjectFile &file : selectMembers(objects)) {
            program.units.insert(program.units.end(), file.units.begin(), file.units.end());
            if (file.units.empty() && !file.hasVariables &&
                std::all_of(file.undefined.begin(), file.undefined.end(), isStateless))
                program.statelessFunctions = program.statelessFunctions + file.defined;
        }
        usesOpenMp = std::any_of(program.units.begin(), program.units.end(), [](const Unit &unit) {
            return contains(unit.options, "-fopenmp");
        });
        if (usesOpenMp && !fs::exists(IPV_LLVM_LIBDIR "/libomp.so"))
            throw Error{"mpipmem-ipv",
                        "-fopenmp needs LLVM's OpenMP runtime (Debian: libomp-14-dev)"};
        merged = {files.name(".o")};
        generate(program, "-c", merged[0]);
    }

    void link(const std::vector<Source> &sources)
    {
        auto inputs = readInputs();
        std::vector<ObjectFile> objects;
        bool isMarked = false;
        bool isCxx = false;
        for (const Source &source : sources) {
            isMarked |= source.hasPragma;
            isCxx |= source.argument->isCxx;
        }
        for (const auto &[argument, file] : inputs) {
            objects.push_back(file);
            for (const Unit &unit : file.units)
                isMarked |= unit.hasPragma;
            for (const std::string &symbol : file.undefined)
                isCxx |= startsWith(symbol, "_Z") || startsWith(symbol, "__gxx");
        }
        if (isMarked) {
            replaceUnits(sources, objects);
            for (const auto &[argument, file] : inputs)
                if (!file.isMember && !file.units.empty())
                    argument->words.clear();
        }
        if (command.has("-r"))
            return ipv::run(clang() + Words{"-nostdlib"} + merged + command.all());
        Words words = mpicc + merged + command.all() + installation.linkFlags() + split(IPV_LIBS);
        if (isCxx) // with the runtime's operator new
            words = words + Words{"-Wl,-u,_Znwm", "-lstdc++", "-lm"};
        if (usesOpenMp) // LLVM's runtime serves GCC's code too
            words = words + Words{IPV_LLVM_LIBDIR "/libomp.so", "-Wl,-rpath," IPV_LLVM_LIBDIR};
        ipv::run(words);
    }

    Command command;
    Installation installation;
    TemporaryFiles files;
    Words mpicc, options, cachedMpiFlags, merged;
    bool usesOpenMp = false;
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
