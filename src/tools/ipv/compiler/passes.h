// The parts of the transformation, by file. transform.cpp uses them in turn.
#ifndef IPV_PASSES_H
#define IPV_PASSES_H

#include "driver.h"
#include "tools/ipv/runtime/abi.h"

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
    std::string verdict;
};

struct MainLoop {
    llvm::Function *host = nullptr;
    std::string place; // of the pragma
    llvm::CallInst *marker = nullptr;
    llvm::BasicBlock *after = nullptr;

    // Valid until the host is optimized. `blocks` is in program order.
    llvm::BasicBlock *preheader = nullptr, *header = nullptr, *latch = nullptr;
    Blocks blocks;
    llvm::SmallPtrSet<llvm::Value *, 8> temporaries; // the locals of inlined functions

    // Private copies of the functions that the loop calls and that could not be inlined.
    llvm::SetVector<llvm::Function *> callees;
    // Those that it may reach through pointers. They are read, but not changed.
    llvm::SetVector<llvm::Function *> callbacks;
    std::vector<Array> arrays;
    bool movesPointers = false; // then the runtime may add an array's partner in a swap
    std::vector<std::string> notes;
    llvm::WeakTrackingVH start, commit; // the calls of the runtime

    // All that an iteration can run, in the host, `callees` and `callbacks`.
    std::vector<llvm::Instruction *> instructions() const;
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
bool communicates(const llvm::CallBase &call);
bool startsRequest(llvm::StringRef name);
bool completesRequests(llvm::StringRef name);
// Whether others can use the memory that this call is given, at any later time.
bool sharesMemory(llvm::StringRef name);

// Calls mpipmem_ipv_NAME. Pointers are passed as i8 *, and integers as i64.
llvm::CallInst *callRuntime(llvm::IRBuilder<> &builder, llvm::StringRef name, llvm::Type *result,
                            llvm::ArrayRef<llvm::Value *> arguments);
std::string placeOf(const llvm::Instruction &instruction);
bool holdsPointers(llvm::Type *type);
// Whether two values are computed alike, taking loads from one address to be equal.
bool alike(const llvm::Value *a, const llvm::Value *b);
// The pointer that an address is derived from.
llvm::Value *baseOf(llvm::Value *address);

// ---- loop.cpp

// Finds the loop behind a marker, and pulls the functions that it calls into it.
MainLoop findLoop(llvm::CallInst &marker);
void refreshBlocks(MainLoop &loop);
// A function's blocks, each after those that can run before it in the same trip of a loop.
Blocks inProgramOrder(llvm::Function &function, const llvm::LoopInfo &loops);
// Throws if a resumed run could not behave as an undisturbed one.
void rejectUnresumable(const MainLoop &loop);
// Whether the program is on its way to dying once it is in this block outside the loop.
bool isDeath(const MainLoop &loop, llvm::BasicBlock *exit);
// Why code that the compiler cannot see may touch this array during the loop; empty if none can.
std::string hiddenAccess(const MainLoop &loop, llvm::Value *address);

// ---- openmp.cpp

// Makes the bodies of parallel regions visible to all that follows a loop's calls.
void exposeRegions(llvm::Module &module);
// Whether this is a call of OpenMP's runtime that Clang has made for a directive.
bool callsOpenMp(const llvm::Value &value);
// Throws if the loop uses threads in a way that a resumed run could not repeat.
void rejectUnresumableThreads(const MainLoop &loop);

// ---- variables.cpp

// Tells the runtime about the variables of `host` and of its callers.
void registerLocals(llvm::Function &host, llvm::SmallPtrSetImpl<llvm::Function *> &done);
// The same for the module's global variables, or those for which isRegistered holds.
void registerGlobals(llvm::IRBuilder<> &builder);
bool isRegistered(const llvm::GlobalVariable &global);
// Whether an array that is versioned in place could lie at this address.
bool mayBeVersioned(llvm::Value *address);

// ---- resume.cpp, carried.cpp, inputs.cpp

// The code before a loop that tells the runtime what to save.
struct Prologue {
    Prologue(MainLoop &loop, uint64_t codeHash);
    void addArray(const std::string &name, llvm::Value *address, llvm::Value *bytes, int64_t flags);
    void addCells(llvm::Value *address, llvm::Type *type, uint64_t offset, int64_t flags);

    MainLoop &loop;
    llvm::IRBuilder<> builder; // at the end of the preheader
    const llvm::DataLayout &layout;
    llvm::Value *handle = nullptr;
    std::vector<llvm::Value *> named; // the bases of the pragma's arrays
};

// Makes the loop commit each iteration and resume. The program is then right if all is copied.
void makeResumable(MainLoop &loop, uint64_t codeHash);
// Adds the scalars in memory, and the unnamed arrays, that outlive an iteration.
void addCarried(Prologue &prologue);
// The values from before the loop that bear on what it computes.
llvm::SetVector<llvm::Value *> findInputs(const MainLoop &loop);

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
bool needsHook(llvm::Instruction &instruction);
// Sets each array's verdict, from the first update in an iteration and how much it covers.
void judgeArrays(MainLoop &loop, const std::vector<Kernel> &kernels, Analyses &analyses);
// Leaves out the accesses that cannot reach any of the loop's arrays, so that they stay as they
// are.
void dropUnrelated(const MainLoop &loop, std::vector<Kernel> &kernels);
// Sends each access and call to the version that the runtime chooses.
void redirect(const Blocks &blocks, const std::vector<Kernel> &kernels, Analyses &analyses);

} // namespace ipv

#endif
