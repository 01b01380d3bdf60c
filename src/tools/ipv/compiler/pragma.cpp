// Parses `#pragma mpipmem persist(u[0:n], ...) CLAUSE...` in preprocessed source.
#include "compiler.h"

#include <cctype>
#include <cstdlib>
#include <set>
#include <sstream>

namespace ipv
{
namespace
{

constexpr size_t NONE = std::string::npos;
constexpr const char *SPACE = " \t\r\n";

std::string trim(const std::string &text)
{
    size_t first = text.find_first_not_of(SPACE);
    return first == NONE ? "" : text.substr(first, text.find_last_not_of(SPACE) - first + 1);
}

// Removes `word` from the front of `text`, if it stands there whole.
bool takeWord(std::string &text, const std::string &word)
{
    std::string rest = trim(text);
    if (rest.compare(0, word.size(), word) != 0)
        return false;
    unsigned char next = rest[word.size()];
    if (std::isalpha(static_cast<unsigned char>(word[0])) && (std::isalnum(next) || next == '_'))
        return false;
    text = rest.substr(word.size());
    return true;
}

// The first `wanted` outside all brackets and conditional expressions.
size_t findOutermost(const std::string &text, char wanted, size_t from = 0)
{
    int depth = 0;
    int conditionals = 0;
    for (size_t i = from; i < text.size(); i++) {
        char c = text[i];
        if (depth == 0 && c == ':' && conditionals > 0)
            conditionals--;
        else if (depth == 0 && c == wanted)
            return i;
        else if (depth == 0 && c == '?')
            conditionals++;
        else if (c == '(' || c == '[')
            depth++;
        else if (c == ')' || c == ']')
            depth--;
    }
    return NONE;
}

class Pragma
{
  public:
    Pragma(std::string where, std::string text, bool isCxx) : where(std::move(where)), isCxx(isCxx)
    {
        if (!takeWord(text, "persist"))
            fail("expected 'persist(ARRAY[FIRST:COUNT], ...)' after '#pragma mpipmem'");
        for (const std::string &item : takeList(text))
            addSection(item);
        while (!trim(text).empty())
            addClause(text);
    }

    std::string marker() const
    {
        return std::string("if (") + MARKER + "(\"" + names + "\", " + comm + sections +
               ")) ; else";
    }

  private:
    [[noreturn]] void fail(const std::string &what) const
    {
        throw Error{where, what};
    }

    std::string takeArguments(std::string &text) const
    {
        size_t close = takeWord(text, "(") ? findOutermost(text, ')') : NONE;
        if (close == NONE)
            fail("expected a list in parentheses");
        std::string inside = text.substr(0, close);
        text.erase(0, close + 1);
        return inside;
    }

    Words takeList(std::string &text) const
    {
        Words items;
        std::string list = takeArguments(text);
        for (size_t from = 0, comma = 0; comma != NONE; from = comma + 1) {
            comma = findOutermost(list, ',', from);
            items.push_back(trim(list.substr(from, comma == NONE ? NONE : comma - from)));
        }
        return items;
    }

    bool takeClause(std::string &text, const std::string &clause)
    {
        if (!takeWord(text, clause))
            return false;
        if (!clauses.insert(clause).second)
            fail("'" + clause + "' stands twice in the pragma");
        prefix = clause + ":";
        return true;
    }

    void addClause(std::string &text)
    {
        if (takeClause(text, "comm")) {
            comm = isCxx ? "&static_cast<const MPI_Comm &>(" + takeArguments(text) + ")"
                         : "(MPI_Comm[]){" + takeArguments(text) + "}";
        } else if (takeClause(text, "keep")) {
            add("", "(void *)0", "0");
        } else if (takeClause(text, "every")) {
            std::string count = trim(takeArguments(text));
            if (count.empty())
                fail("'every' needs a number of iterations, or auto");
            add(count == "auto" ? count : "", "(void *)0", count == "auto" ? "1" : count);
        } else if (takeClause(text, "scratch")) {
            for (const std::string &item : takeList(text))
                addSection(item);
        } else if (takeClause(text, "trust")) {
            for (const std::string &item : takeList(text)) {
                if (item.empty() || item.find_first_of("\"\\") != NONE)
                    fail("'trust' needs the names of functions or variables");
                add(item, "(void *)0", "0");
            }
        } else {
            fail("unexpected '" + trim(text) +
                 "' in the pragma: its clauses are every, keep, comm, scratch and trust");
        }
    }

    void addSection(const std::string &text)
    {
        if (text.empty() || text.find_first_of("\"\\") != NONE)
            fail("expected an array, such as u[0:n]");
        for (size_t open = 0; (open = findOutermost(text, '[', open)) != NONE;) {
            size_t close = findOutermost(text, ']', open + 1);
            if (close == NONE)
                fail("expected ']' in '" + text + "'");
            std::string bounds = text.substr(open + 1, close - open - 1);
            size_t colon = findOutermost(bounds, ':');
            if (colon != NONE) {
                checkInnerSections(text, close + 1);
                addElements(trim(text.substr(0, open)), trim(bounds.substr(0, colon)),
                            trim(bounds.substr(colon + 1)));
                return;
            }
            open = close + 1;
        }
        if (text.back() == ']')
            fail("'" + text + "' is not a section: write ARRAY[FIRST:COUNT]");
        add(text, "&(" + text + ")", "sizeof(" + text + ")");
    }

    // Further dimensions may follow. Rows are persisted whole, so their bounds don't matter.
    void checkInnerSections(const std::string &text, size_t from) const
    {
        for (std::string rest = text.substr(from); !trim(rest).empty();) {
            size_t close = takeWord(rest, "[") ? findOutermost(rest, ']') : NONE;
            if (close == NONE)
                fail("a section must be contiguous, unlike '" + text + "'");
            rest.erase(0, close + 1);
        }
    }

    void addElements(const std::string &array, const std::string &first, const std::string &count)
    {
        if (array.empty() || count.empty())
            fail("a section needs an array and a count, as in u[0:n]");
        add(array, "&(" + array + ")[" + (first.empty() ? "0" : first) + "]",
            "(" + count + ") * (long)sizeof((" + array + ")[0])");
    }

    void add(const std::string &name, const std::string &address, const std::string &bytes)
    {
        names += prefix + name + "\\n";
        sections += ", " + address + ", (long)(" + bytes + ")";
    }

    std::string where;
    bool isCxx;
    std::set<std::string> clauses;
    std::string prefix; // of the items of the clause that is being read
    std::string names;
    std::string comm = "0";
    std::string sections;
};

// Follows the preprocessor's `# LINE "FILE"` marks.
struct Position {
    std::string file;
    long line = 0;

    void advance(const std::string &text)
    {
        size_t quote = text.find('"');
        line++;
        if (text.compare(0, 2, "# ") != 0 || quote == NONE)
            return;
        line = std::strtol(text.c_str() + 2, nullptr, 10) - 1;
        file = text.substr(quote + 1, text.rfind('"') - quote - 1);
    }
    std::string str() const
    {
        return file + ":" + std::to_string(line);
    }
};

} // namespace

bool replacePragmas(std::string &source, bool isCxx)
{
    std::istringstream lines(source);
    std::string result =
        std::string(isCxx ? "extern \"C\" __attribute__((nothrow)) int " : "int ") + MARKER +
        "(const char *, const void *, ...);\n";
    std::string awaitsLoop; // where the last pragma stood
    Position position;
    bool found = false;
    for (std::string line; std::getline(lines, line); result += line + "\n") {
        position.advance(line);
        std::string rest = line;
        if (takeWord(rest, "#")) {
            if (!takeWord(rest, "pragma"))
                continue;
            if (!awaitsLoop.empty() && takeWord(rest, "omp"))
                throw Error{position.str(), "a persisted loop cannot itself be parallel"};
            if (!takeWord(rest, "mpipmem"))
                continue;
            if (!awaitsLoop.empty())
                throw Error{position.str(), "a loop takes one pragma: name all its arrays there"};
            awaitsLoop = position.str();
            line = Pragma(awaitsLoop, rest, isCxx).marker();
            found = true;
        } else if (!awaitsLoop.empty() && !trim(rest).empty()) {
            if (!takeWord(rest, "for") && !takeWord(rest, "while") && !takeWord(rest, "do"))
                break;
            awaitsLoop.clear();
        }
    }
    if (!awaitsLoop.empty())
        throw Error{awaitsLoop, "the pragma must be followed by a for, while or do loop"};
    if (found)
        source = result;
    return found;
}

} // namespace ipv
