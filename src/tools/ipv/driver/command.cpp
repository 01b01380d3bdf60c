#include "command.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iomanip>

namespace ipv
{
namespace
{

bool startsWithAny(const std::string &text, std::initializer_list<const char *> prefixes)
{
    return std::any_of(prefixes.begin(), prefixes.end(),
                       [&](const char *prefix) { return startsWith(text, prefix); });
}

bool takesValue(const std::string &option)
{
    static const Words options = {"-o",          "-I",
                                  "-D",          "-U",
                                  "-L",          "-l",
                                  "-x",          "-u",
                                  "-z",          "-T",
                                  "-MF",         "-MT",
                                  "-MQ",         "-include",
                                  "-imacros",    "-isystem",
                                  "-iquote",     "-idirafter",
                                  "-isysroot",   "-Xlinker",
                                  "-Xassembler", "-Xpreprocessor",
                                  "--param"};
    return std::find(options.begin(), options.end(), option) != options.end();
}

std::string languageOf(const std::string &file)
{
    static const Words cxx = {".cc", ".cpp", ".cxx", ".c++", ".C"};
    std::string suffix = std::filesystem::path(file).extension();
    if (std::find(cxx.begin(), cxx.end(), suffix) != cxx.end())
        return "c++";
    return suffix == ".c" ? "c" : "";
}

// Of an option such as -L, which may be joined to it.
std::string valueOf(const Argument &option)
{
    return option.words.size() > 1 ? option.words[1] : option.words[0].substr(2);
}

Argument::Kind kindOf(const std::string &word)
{
    if (word.empty() || word[0] != '-')
        return Argument::OtherInput;
    if (word == "-c" || word == "-S")
        return Argument::Stage;
    if (startsWith(word, "-o"))
        return Argument::Output;
    if (startsWithAny(word, {"-I", "-D", "-U", "-i", "-nostdinc", "--sysroot", "-Wp,-D", "-Wp,-U"}))
        return Argument::Preprocessor;
    // Link-time optimization and reports are GCC's own business.
    if (startsWithAny(word, {"-flto", "-ffat-lto", "-fno-fat-lto", "-fopt-info", "-fdiagnostics",
                             "-fmax-errors", "-fanalyzer", "-ftree-", "-fno-tree-", "-fipa-",
                             "-fuse-ld", "-fsyntax-only"}))
        return Argument::Other;
    if (startsWithAny(word, {"-O", "-f", "-m", "-std=", "-ansi", "-pthread"}))
        return Argument::CodeOption;
    return Argument::Other;
}

// Replaces each @FILE with the words in it.
Words expand(const Words &words)
{
    Words expanded;
    for (const std::string &word : words) {
        std::ifstream file(startsWith(word, "@") ? word.substr(1) : "");
        if (!file)
            expanded.push_back(word);
        for (std::string inner; file >> std::quoted(inner);)
            expanded.push_back(inner);
    }
    return expanded;
}

} // namespace

bool startsWith(const std::string &text, const std::string &prefix)
{
    return text.compare(0, prefix.size(), prefix) == 0;
}

Words operator+(Words left, const Words &right)
{
    left.insert(left.end(), right.begin(), right.end());
    return left;
}

Command::Command(const Words &line)
{
    Words words = expand(line);
    std::string given = "none"; // by -x
    for (size_t i = 0; i < words.size(); i++) {
        Argument argument{kindOf(words[i]), {words[i]}};
        if (takesValue(words[i]) && i + 1 < words.size())
            argument.words.push_back(words[++i]);
        if (startsWith(argument.words[0], "-x"))
            given = valueOf(argument);
        std::string language = given == "none" ? languageOf(argument.words[0]) : given;
        argument.isCxx = language == "c++";
        if (argument.kind == Argument::OtherInput && (argument.isCxx || language == "c"))
            argument.kind = Argument::Source;
        if (argument.words[0] == "--quiet")
            isQuiet = true;
        else
            arguments.push_back(argument);
    }
}

Words Command::only(std::initializer_list<Argument::Kind> kinds) const
{
    Words words;
    for (const Argument &argument : arguments)
        if (std::find(kinds.begin(), kinds.end(), argument.kind) != kinds.end())
            words = words + argument.words;
    return words;
}

Words Command::all() const
{
    Words words;
    for (const Argument &argument : arguments)
        words = words + argument.words;
    return words;
}

std::string Command::archiveOf(const Argument &argument) const
{
    if (argument.kind != Argument::Other || !startsWith(argument.words[0], "-l"))
        return "";
    for (const Argument &directory : arguments) {
        if (directory.kind != Argument::Other || !startsWith(directory.words[0], "-L"))
            continue;
        std::string stem = valueOf(directory) + "/lib" + valueOf(argument);
        if (std::filesystem::exists(stem + ".so") && !has("-static"))
            return "";
        if (std::filesystem::exists(stem + ".a"))
            return stem + ".a";
    }
    return "";
}

bool Command::has(const std::string &word) const
{
    return std::any_of(arguments.begin(), arguments.end(), [&](const Argument &argument) {
        return !argument.words.empty() && argument.words[0] == word;
    });
}

bool Command::generatesCode() const
{
    return !has("-E") && !has("-M") && !has("-MM") && !has("-fsyntax-only") && !has("-show");
}

bool Command::links() const
{
    return only({Argument::Stage}).empty() &&
           (has("-show") ||
            (generatesCode() && !only({Argument::Source, Argument::OtherInput}).empty()));
}

bool Command::wantsDebugInfo() const
{
    bool wants = false;
    for (const Argument &argument : arguments)
        if (argument.kind == Argument::Other && startsWith(argument.words[0], "-g"))
            wants = argument.words[0] != "-g0";
    return wants;
}

} // namespace ipv
