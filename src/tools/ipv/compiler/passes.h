// The parts of the transformation, by file. transform.cpp uses them in turn.
#ifndef IPV_PASSES_H
#define IPV_PASSES_H

#include "compiler.h"
#include "tools/ipv/runtime/abi.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/SetVector.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/ValueHandle.h>

namespace llvm
{
class Loop;
class LoopInfo;
class SCEV;
} // namespace llvm

namespace ipv
{

using Blocks = llvm::SetVector<llvm::BasicBlock *>;

struct Array {
    std::string name;
    llvm::WeakTrackingVH call; // of mpipmem_ipv_array
    std::string copyReason;    // empty unless the compiler chose copying
    std::string explanation;
};

// An array that the pragma names, or a clause.
struct PragmaItem {
    llvm::StringRef clause; // empty for an array
    llvm::StringRef name;
    llvm::Value *address, *number;
};

struct MainLoop {
    llvm::Function *function = nullptr;
    std::string location; // of the pragma
    std::string name;     // of its states
    llvm::CallInst *marker = nullptr;
    llvm::BasicBlock *after = nullptr;

    // Valid until the function is optimized. `blocks` is in program order.
    llvm::BasicBlock *preheader = nullptr, *header = nullptr, *latch = nullptr;
    Blocks blocks;
    llvm::SmallPtrSet<llvm::Value *, 8> temporaries; // the locals of inlined functions

    // Whether its calls have been followed, so that arrays can be versioned in place.
    bool isInlined = false;
    // Private copies of the functions that the loop calls and that could not be inlined.
    llvm::SetVector<llvm::Function *> callees;
    // The other functions that it may reach. They are read, but not changed.
    llvm::SetVector<llvm::Function *> callbacks;
    std::vector<Array> arrays;
    bool versionsUnnamed = false; // the runtime may version further arrays in place
    std::vector<std::string> notes;
    llvm::WeakTrackingVH start; // the call of the runtime, whose last argument is versionsUnnamed

    // All that an iteration can run, in `blocks`, `callees` and `callbacks`.
    std::vector<llvm::Instruction *> instructions() const;
    std::vector<PragmaItem> items() const;
    bool contains(const llvm::Value *value) const;
};

// ---- calls.cpp: what the compiler knows about functions, and small helpers

enum class Callee {
    Inert,   // touches none of the program's memory
    Defined, // in this module
    Library, // touches only what its arguments point to, and keeps no pointer
    Runtime, // one of ours
    Opaque,
};

// Argument numbers of a buffer in an MPI call.
struct Message {
    unsigned buffer, count, type;
    ipv_message_use use;
};

llvm::Function *calledFunction(const llvm::CallBase &call);
llvm::StringRef calleeName(const llvm::Value &value); // empty unless it is a direct call
bool isOneOf(llvm::StringRef name, llvm::StringRef spaceSeparated);
Callee classify(const llvm::CallBase &call);
llvm::SmallVector<Message, 2> messagesOf(const llvm::CallBase &call); // sends first
// Whether it formats or writes output, and so changes nothing that the loop computes.
bool isOutput(const llvm::CallBase &call);
bool isOstream(llvm::Type *type);
// Whether it reads a file or the environment.
bool readsOutside(llvm::StringRef name);
bool allocates(llvm::StringRef name);
bool communicates(const llvm::CallBase &call);
bool startsRequest(llvm::StringRef name);
bool completesRequests(llvm::StringRef name);
// Whether others can use the memory that this call is given, at any later time.
bool sharesMemory(llvm::StringRef name);

// Calls mpipmem_ipv_NAME. Pointers are passed as i8 *, and integers as i64.
llvm::CallInst *callRuntime(llvm::IRBuilder<> &builder, llvm::StringRef name, llvm::Type *result,
                            llvm::ArrayRef<llvm::Value *> arguments);
std::string locationOf(const llvm::Instruction &instruction);
// Empty unless it is a structure with a name. Without the number that linking may have added.
llvm::StringRef structureName(llvm::Type *type);
llvm::StringRef withoutNumber(llvm::StringRef symbol);
bool holdsPointers(llvm::Type *type);
// Whether two values are computed alike, taking loads from one address to be equal.
bool alike(const llvm::Value *a, const llvm::Value *b);
// The pointer that an address is derived from.
llvm::Value *baseOf(llvm::Value *address);

// ---- pipelines.cpp

// Runs LLVM's passes on these functions only.
void runPasses(llvm::ArrayRef<llvm::Function *> functions, const char *pipeline);
// Promotes variables to registers, and makes calls as plain as they can be.
void canonicalize(llvm::Module &module);
// Hoists what is invariant out of the loop's nests, until its kernels can be described.
void simplifyKernels(MainLoop &loop);

// ---- loop.cpp

// Finds the loop behind a marker.
MainLoop findLoop(llvm::CallInst &marker);
void refreshBlocks(MainLoop &loop);
// A function's blocks, each after those that can run before it in the same trip of a loop.
Blocks inProgramOrder(llvm::Function &function, const llvm::LoopInfo &loops);
// Throws if a resumed run could not behave as an undisturbed one.
void rejectUnresumable(const MainLoop &loop);
// Whether the program is dying, or throwing, once it is in this block outside the loop.
bool isAbnormalExit(const MainLoop &loop, llvm::BasicBlock *exit);
// Why code that the compiler cannot see may touch this array during the loop; empty if none can.
// A null address stands for any array.
std::string hiddenAccess(const MainLoop &loop, llvm::Value *address);

// ---- inlining.cpp

// Pulls the functions that a loop calls into it, unless that would make it slow to compile.
void inlineIfSmall(MainLoop &loop);
// The defined functions that a call may run: its callee, its callbacks, or those of its type.
llvm::SmallVector<llvm::Function *, 2> targetsOf(const llvm::CallBase &call);

// A copy of a loop's function with all calls inlined. It is only analysed, and never runs.
struct FlatLoop : MainLoop {
    explicit FlatLoop(const MainLoop &real);
    FlatLoop(const FlatLoop &) = delete;
    ~FlatLoop();
    // What a value from before the loop is in the real function, or null.
    llvm::Value *real(llvm::Value *value) const;

  private:
    llvm::DenseMap<llvm::Value *, llvm::Value *> reals;
};

// ---- clocks.cpp

// The values of a module that are clock readings, or sums and differences of them.
class Clocks
{
  public:
    explicit Clocks(llvm::Module &module);
    bool isTime(const llvm::Value *value) const;
    // Has the program tell the runtime where it stores them.
    void instrument() const;

  private:
    llvm::DenseSet<const llvm::Value *> times;
    std::vector<llvm::WeakVH> stores;
};

// ---- openmp.cpp

// Makes the bodies of parallel regions visible to all that follows a loop's calls.
void exposeRegions(llvm::Module &module);
// Whether this is a call of OpenMP's runtime that Clang has made for a directive.
bool callsOpenMp(const llvm::Value &value);
// Throws if the loop uses threads in a way that a resumed run could not repeat.
void rejectUnresumableThreads(const MainLoop &loop, const llvm::Function &real);

// ---- variables.cpp

// Tells the runtime about the variables of a function and of its callers.
void registerLocals(llvm::Function &function, llvm::SmallPtrSetImpl<llvm::Function *> &done);
// The same for the module's variables, constants, and functions whose address is taken.
void registerGlobals(llvm::IRBuilder<> &builder);
// A constant array of structures, as an i8 *.
llvm::Constant *defineTable(llvm::Module &module, llvm::ArrayRef<llvm::Constant *> rows);
bool isVariable(const llvm::GlobalVariable &global);
// Whether an array that is versioned in place could lie at this address.
bool mayBeVersioned(llvm::Value *address);

// ---- format1_carried.cpp, format1_inputs.cpp

// Describes a loop as a state of format 1 has it, so that such a state can be resumed.
struct Format1 {
    void addScalars(llvm::Value *address, llvm::Type *type, uint64_t offset, int64_t flags);
    // Adds the scalars in memory, and the unnamed arrays, that plainly outlive an iteration.
    void addCarried();
    void addInput(llvm::Value *value);

    const MainLoop &loop;
    llvm::IRBuilder<> &builder; // at the end of the preheader
    const llvm::DataLayout &layout;
    llvm::Value *handle;
};

llvm::SetVector<llvm::Value *> findFormat1Inputs(const MainLoop &loop);

// ---- kernels.cpp, coverage.cpp, redirect.cpp

struct Access {
    llvm::Instruction *instruction = nullptr;
    unsigned operand = 0; // that holds the address
    llvm::Value *base = nullptr;
    int64_t flags = 0;
    int64_t loop = 0;
    // Invariant in the kernel. `offset` is from `base`.
    const llvm::SCEV *offset = nullptr, *bytes = nullptr;
    llvm::SmallVector<const llvm::SCEV *, IPV_MAX_DEPTH> strides, counts;
    // The description holds only if each first is at most its second: no narrow index wraps.
    llvm::SmallVector<std::pair<const llvm::SCEV *, const llvm::SCEV *>, 2> conditions;
};

// A loop nest, or else one instruction, whose accesses are described to the runtime together.
struct Kernel {
    llvm::Loop *nest = nullptr;
    llvm::Instruction *entry = nullptr; // the description goes before this
    std::vector<Access> accesses;
};

struct Analyses;

// The kernels in `blocks`, in program order.
std::vector<Kernel> findKernels(const Blocks &blocks, Analyses &analyses);
// Whether the runtime must be told of this instruction by a call of its own.
bool needsRuntimeCall(llvm::Instruction &instruction);
// Sets each array's explanation, from the first update in an iteration and how much it covers.
void chooseMethods(MainLoop &loop, const std::vector<Kernel> &kernels, Analyses &analyses);
// Has all the loop's arrays copied.
void copyAll(MainLoop &loop, const std::string &reason);
// Leaves out the accesses that cannot reach any of the loop's arrays, so that they stay as they
// are.
void dropUnrelated(const MainLoop &loop, std::vector<Kernel> &kernels);
// Sends each access and call to the version that the runtime chooses.
void redirect(const Blocks &blocks, const std::vector<Kernel> &kernels, Analyses &analyses);

} // namespace ipv

#endif
