// What an iteration may read and write, in all the functions that it runs.
//
// Memory is known by access paths: a variable or a pointer from before the loop, and the pointers
// that are loaded from there, as in sim->atoms->r. The compiler only lists what is done at each
// path. The runtime follows the paths through the memory of the run, so it sees which are aliases,
// and how many rows a grid has.
#ifndef IPV_EFFECTS_H
#define IPV_EFFECTS_H

#include "passes.h"

#include <map>

namespace llvm
{
class DIType;
} // namespace llvm

namespace ipv
{

// As in ipv_effect.
struct Address {
    unsigned path = 0;
    int64_t offset = 0, stride = 0, from = 0, to = 0;
    bool isMixed = false;

    auto key() const
    {
        return std::make_tuple(path, offset, stride, from, to);
    }
};

using Addresses = llvm::SmallVector<Address, 2>;

// ---- names.cpp

// How the source refers to some memory.
struct Name {
    std::string text;
    llvm::DIType *type = nullptr; // of the memory, if known
    bool isPointer = false;       // `text` is a pointer to it, and not the memory itself
};

// The variable that holds a value, or "a value".
std::string nameOfValue(llvm::Value *value);
// The memory that a variable is, or that a pointer from before the loop points to.
Name nameOfRoot(llvm::Value *root);
// Whether the source has a number at this address, so that no pointer can be loaded from it.
bool holdsNumber(const Name &path, const Address &address);
// The member at an address; or, with `follows`, the memory that it points to.
Name nameOfMember(const Name &path, const Address &address, bool follows);

// ---- paths.cpp

struct Path {
    Name name;
    llvm::Value *root = nullptr;   // null if it is reached by `links`, or local
    bool isLocal = false;          // the memory does not outlive an iteration
    Addresses links;               // where its pointers are stored
    llvm::Type *type = nullptr;    // of those
    llvm::Value *origin = nullptr; // the load that first followed one
};

struct Effect {
    Address address;
    int64_t bytes = 0;
    int64_t flags = 0;
    llvm::Instruction *instruction = nullptr;
    unsigned target = 0;
};

// A flow-insensitive points-to analysis of one loop.
class Paths
{
  public:
    explicit Paths(const FlatLoop &loop);

    Addresses addressesOf(llvm::Value *pointer);
    // Where the pointers of this type that lie at `address` lead.
    Addresses load(Address address, llvm::Type *type, llvm::Value *origin);
    // All that a type's pointers lead to from an address, through any number of them.
    Addresses reachable(Address address, llvm::Type *type, llvm::Value *origin);

    std::vector<Path> all;

  private:
    unsigned pathFor(llvm::Value *value, bool isLocal);
    Addresses evaluate(llvm::Value *pointer);
    Addresses evaluateCall(llvm::CallBase &call);
    Address follow(Address link, llvm::Type *type, llvm::Value *origin);
    void store(const Addresses &slots, llvm::Value *value);
    void passArguments(llvm::CallBase &call);
    void join(Addresses &into, const Addresses &more);

    const FlatLoop &loop;
    const llvm::DataLayout &layout;
    llvm::DenseMap<llvm::Value *, unsigned> roots;
    llvm::DenseMap<llvm::Value *, Addresses> values; // and, for a function, what it returns
    std::map<decltype(Address().key()), unsigned> targets;
    // The pointers that the loop stores: in each local path by offset, and elsewhere by type.
    std::map<unsigned, std::map<int64_t, Addresses>> stored;
    std::map<std::string, Addresses> escaped;
    std::map<unsigned, std::vector<std::pair<Address, Address>>> copies; // to and from, by path
    bool hasChanged = false;
};

// Anywhere in the array that holds the address.
Address spread(Address address, int64_t stride);

// ---- effects.cpp

class Effects
{
  public:
    Effects(const FlatLoop &loop, Paths &paths);
    llvm::ArrayRef<Effect> of(llvm::Instruction *instruction) const;
    // Whether it reads an integer or a pointer that the loop writes by none of the same paths.
    bool isInvariant(llvm::LoadInst &load) const;

    std::vector<Effect> all; // in program order

  private:
    void add(llvm::Instruction &instruction, Address address, int64_t bytes, int64_t flags);
    void addAccess(llvm::Instruction &instruction, llvm::Value *pointer, llvm::Type *type,
                   int64_t flags);
    void addCall(llvm::CallBase &call);
    void addArgument(llvm::CallBase &call, unsigned number);

    Paths &paths;
    const llvm::DataLayout &layout;
    llvm::DenseMap<llvm::Instruction *, std::pair<size_t, size_t>> spans;
    std::map<unsigned, std::vector<Effect>> writes; // by path
};

// Whether a call's code is out of sight, so that only its arguments tell what it does.
bool isExternal(const llvm::CallBase &call);

// ---- slice.cpp

// What bears on the loop's results. A value that only decides what is printed, or when a test kills
// the program, does not.
struct Slice {
    Slice(const FlatLoop &loop, const Paths &paths, const Effects &effects);

    llvm::SetVector<llvm::Value *> values;
    std::vector<llvm::Value *> inputs; // those of them from before the loop
    // The operands of comparisons that end the loop, and would only do so later if they were
    // higher.
    std::vector<llvm::Use *> bounds;
    uint64_t codeHash = 0; // which covers neither lines nor bounds
};

// Whether a branch can lead to different work, or to the same with different values. `busy` holds
// the blocks that have any of a slice's `values`.
bool choiceMatters(const MainLoop &loop, llvm::BasicBlock *from, const Blocks &busy,
                   const llvm::SetVector<llvm::Value *> &values);

// ---- scratch.cpp

// The last of the tests that may end the loop before an iteration has done anything, or null.
llvm::BasicBlock *findEntryTest(const MainLoop &loop);
// The paths of which each iteration writes the same bytes, before it reads any. Cuts up the loop.
llvm::DenseSet<unsigned> findScratch(FlatLoop &loop, const Effects &effects,
                                     llvm::BasicBlock *entryTest);

// ---- summary.cpp

// All that the runtime is told of a loop. Its values are those of the real function.
struct Summary {
    struct Entry {
        std::string name;
        llvm::Value *value;
        unsigned path;
    };
    std::vector<std::pair<std::string, Effect>> effects;
    std::vector<Entry> roots, inputs, bounds; // a bound is a double
    llvm::BasicBlock *entryTest = nullptr;    // if the commit comes after it
    std::string doubt;
    uint64_t codeHash = 0;
    int64_t flags = 0;
};

// Also adds to the loop's notes.
Summary summarize(MainLoop &loop, const Clocks &clocks, const Words &statelessFunctions);

// ---- resume.cpp

// The attribute of a marker that holds its Unit::sourceHash.
constexpr const char *SOURCE_HASH = "mpipmem.source";

// Makes the loop commit and resume. The program is then right if all is copied.
void makeResumable(MainLoop &loop, const Summary &summary);

} // namespace ipv

#endif
