// Finds a marked loop, and checks that it can be resumed.
#include "passes.h"

#include <llvm/ADT/DepthFirstIterator.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/DebugInfoMetadata.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/Support/Path.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>

using namespace llvm;

namespace ipv
{
namespace
{

// Gives the loop one block that enters it and one that repeats it.
void normalize(MainLoop &loop, const Loop &found)
{
    SetVector<BasicBlock *> inside;
    SetVector<BasicBlock *> outside;
    loop.header = found.getHeader();
    for (BasicBlock *from : predecessors(loop.header))
        (found.contains(from) ? inside : outside).insert(from);
    loop.latch = SplitBlockPredecessors(loop.header, inside.getArrayRef(), ".commit");
    loop.preheader = SplitBlockPredecessors(loop.header, outside.getArrayRef(), ".resume");
    if (!loop.latch || !loop.preheader)
        throw Error{loop.location, "a computed goto leads to the top of this loop"};
}

void rejectPendingRequests(const MainLoop &loop)
{
    const Instruction *pending = nullptr;
    bool started = false;
    for (const Instruction *instruction : loop.instructions()) {
        StringRef name = calleeName(*instruction);
        const auto *call = dyn_cast<CallBase>(instruction);
        if (call && (classify(*call) == Callee::Opaque || classify(*call) == Callee::Defined) &&
            !name.startswith("MPI_"))
            return; // it may start or complete requests
        if (startsRequest(name)) {
            pending = instruction;
            started = true;
        } else if (completesRequests(name) || name == "MPI_Request_free") {
            if (!started)
                throw Error{locationOf(*instruction),
                            "this waits for a request from before the iteration, which a resumed "
                            "run would not have"};
            pending = nullptr;
        }
    }
    if (pending)
        throw Error{locationOf(*pending), "this request is still pending when the iteration "
                                          "commits: wait for it in the same one"};
}

bool predatesLoop(const MainLoop &loop, Value *pointer)
{
    Value *base = baseOf(pointer);
    if (isa<PHINode>(base) && cast<PHINode>(base)->getParent() == loop.header)
        return !isa<Constant>(cast<PHINode>(base)->getIncomingValueForBlock(loop.preheader));
    if (const auto *instruction = dyn_cast<Instruction>(base); instruction && !isa<LoadInst>(base))
        return instruction->getFunction() == loop.function &&
               !loop.blocks.count(const_cast<BasicBlock *>(instruction->getParent()));
    return any_of(loop.items(), [&](const PragmaItem &item) {
        return item.clause.empty() && alike(base, baseOf(item.address));
    });
}

// Whether every copy of a pointer can be followed, and none reaches unknown code.
bool doesNotEscape(Value *pointer, SmallPtrSetImpl<Value *> &seen)
{
    if (!seen.insert(pointer).second)
        return true;
    return all_of(pointer->uses(), [&](Use &use) {
        User *user = use.getUser();
        if (isa<LoadInst>(user) || isa<ICmpInst>(user))
            return true;
        if (isa<StoreInst>(user))
            return use.getOperandNo() == StoreInst::getPointerOperandIndex();
        if (isa<GEPOperator>(user) || isa<BitCastOperator>(user) || isa<PHINode>(user) ||
            isa<SelectInst>(user))
            return doesNotEscape(user, seen);
        auto *call = dyn_cast<CallBase>(user);
        if (!call || classify(*call) == Callee::Opaque)
            return false;
        if (classify(*call) != Callee::Defined)
            return !call->getType()->isPointerTy() || call->use_empty();
        Function *callee = calledFunction(*call);
        return use.getOperandNo() < callee->arg_size() &&
               doesNotEscape(callee->getArg(use.getOperandNo()), seen);
    });
}

bool isPrivate(Value *address)
{
    Value *base = baseOf(address);
    SmallPtrSet<Value *, 32> seen;
    // Not even a static global is private: unknown code can call back into a function with it.
    return (isa<AllocaInst>(base) ||
            isOneOf(calleeName(*base), "malloc calloc aligned_alloc _Znam")) &&
           doesNotEscape(base, seen);
}

} // namespace

std::vector<Instruction *> MainLoop::instructions() const
{
    std::vector<Instruction *> all;
    for (BasicBlock *block : blocks)
        for (Instruction &instruction : *block)
            all.push_back(&instruction);
    for (Function *callee : concat<Function *const>(callees, callbacks))
        for (Instruction &instruction : llvm::instructions(*callee))
            all.push_back(&instruction);
    return all;
}

std::vector<PragmaItem> MainLoop::items() const
{
    std::vector<PragmaItem> all;
    StringRef lines;
    getConstantStringInfo(marker->getArgOperand(0), lines);
    for (unsigned i = 2; i < marker->arg_size(); i += 2) {
        PragmaItem item{"", "", marker->getArgOperand(i), marker->getArgOperand(i + 1)};
        std::tie(item.name, lines) = lines.split('\n');
        auto [clause, rest] = item.name.split(':');
        if (clause != item.name && !rest.startswith(":") &&
            isOneOf(clause, "every keep scratch trust"))
            std::tie(item.clause, item.name) = std::tie(clause, rest);
        all.push_back(item);
    }
    return all;
}

bool MainLoop::contains(const Value *value) const
{
    if (const auto *argument = dyn_cast<Argument>(value))
        return argument->getParent() != function;
    const auto *instruction = dyn_cast<Instruction>(value);
    return instruction && (instruction->getFunction() != function ||
                           blocks.count(const_cast<BasicBlock *>(instruction->getParent())));
}

// Reverse post-order, with the ways out of a loop visited first so that they come last.
Blocks inProgramOrder(Function &function, const LoopInfo &loops)
{
    std::vector<BasicBlock *> finished;
    SmallPtrSet<BasicBlock *, 32> seen;
    std::vector<std::pair<BasicBlock *, bool>> stack{{&function.getEntryBlock(), false}};
    while (!stack.empty()) {
        auto [block, isFinished] = stack.back();
        stack.pop_back();
        if (isFinished)
            finished.push_back(block);
        if (!seen.insert(block).second)
            continue;
        stack.emplace_back(block, true);
        SmallVector<BasicBlock *, 8> next;
        if (loops.isLoopHeader(block))
            loops.getLoopFor(block)->getExitBlocks(next);
        append_range(next, reverse(SmallVector<BasicBlock *, 2>(successors(block))));
        for (BasicBlock *successor : reverse(next))
            stack.emplace_back(successor, false);
    }
    return {finished.rbegin(), finished.rend()};
}

void refreshBlocks(MainLoop &loop)
{
    DominatorTree dominators(*loop.function);
    LoopInfo loops(dominators);
    const Loop *found = loops.getLoopFor(loop.header);
    if (!found || found->getHeader() != loop.header)
        throw Error{loop.location, "this loop never repeats"};
    loop.blocks.clear();
    for (BasicBlock *block : inProgramOrder(*loop.function, loops))
        if (found->contains(block))
            loop.blocks.insert(block);
}

MainLoop findLoop(CallInst &marker)
{
    MainLoop loop;
    loop.function = marker.getFunction();
    loop.location = locationOf(marker);
    const DILocation &line = *marker.getDebugLoc();
    loop.name = (sys::path::filename(line.getFilename()) + "-").str();
    for (char letter : line.getScope()->getSubprogram()->getName())
        loop.name += isAlnum(letter) ? letter : '_';
    loop.marker = &marker;
    auto *branch = cast<BranchInst>(marker.getParent()->getTerminator());
    loop.after = branch->getSuccessor(0);

    DominatorTree dominators(*loop.function);
    LoopInfo loops(dominators);
    for (BasicBlock *block : inProgramOrder(*loop.function, loops)) {
        if (!loops.isLoopHeader(block) || !dominators.dominates(branch->getSuccessor(1), block))
            continue;
        normalize(loop, *loops.getLoopFor(block));
        refreshBlocks(loop);
        return loop;
    }
    throw Error{loop.location, "this loop never repeats, or a goto leads into it"};
}

void rejectUnresumable(const MainLoop &loop)
{
    for (Instruction *instruction : loop.instructions()) {
        StringRef name = calleeName(*instruction);
        std::string location = locationOf(*instruction);
        if (name == MARKER)
            throw Error{location, "a persisted loop cannot run inside another"};
        if (isOneOf(name, "rand random drand48 lrand48 mrand48 strtok"))
            throw Error{location, name.str() + " keeps a state that cannot be saved: use rand_r, "
                                               "erand48 or strtok_r with a variable of your own"};
        if (name.contains("longjmp") || name.contains("setjmp"))
            throw Error{location, "a persisted loop cannot use setjmp or longjmp"};
        if (isOneOf(name, "free realloc") && predatesLoop(loop, instruction->getOperand(0)))
            throw Error{location,
                        "this frees memory that a resumed run would need: free it after the loop"};
    }
    for (PHINode &carried : loop.header->phis()) {
        Value *next = carried.getIncomingValueForBlock(loop.latch);
        if (next->getType()->isPointerTy() && allocates(calleeName(*baseOf(next))) &&
            !predatesLoop(loop, next))
            throw Error{
                locationOf(*cast<Instruction>(baseOf(next))),
                "memory allocated in one iteration is used in the next, and cannot be saved: "
                "allocate it before the loop"};
    }
    rejectPendingRequests(loop);
}

bool isAbnormalExit(const MainLoop &loop, BasicBlock *exit)
{
    if (exit->isEHPad())
        return true;
    for (const Instruction &instruction : *exit)
        if (isOneOf(calleeName(instruction), "MPI_Abort raise kill") &&
            !is_contained(depth_first(loop.after), exit))
            return true;
    Blocks reached;
    reached.insert(exit);
    for (size_t i = 0; i < reached.size(); i++) {
        BasicBlock *block = reached[i];
        if (is_contained(successors(loop.after), block) || isa<ReturnInst>(block->getTerminator()))
            return false;
        for (const Instruction &instruction : *block)
            if (calleeName(instruction) == "MPI_Finalize")
                return false;
        for (BasicBlock *next : successors(block))
            if (!next->isEHPad())
                reached.insert(next);
    }
    return true;
}

std::string hiddenAccess(const MainLoop &loop, Value *address)
{
    if (address && !mayBeVersioned(address))
        return "it is a scalar or a constant";
    if (!loop.isInlined)
        return "with all that it calls, the loop is too large to follow";
    const Instruction *opaque = nullptr;
    bool receives = false;
    for (const Instruction *instruction : loop.instructions()) {
        const auto *call = dyn_cast<CallBase>(instruction);
        if (!opaque && call && classify(*call) == Callee::Opaque && !call->doesNotReturn())
            opaque = call;
        receives |= calleeName(*instruction) == "MPI_Irecv";
    }
    // Unknown code may also complete a receive, unseen.
    if (address && !(opaque && receives) && isPrivate(address))
        return "";
    if (opaque && callsOpenMp(*opaque))
        return "OpenMP's threads may use it, at " + locationOf(*opaque);
    if (opaque) {
        StringRef name = calleeName(*opaque);
        if (name.empty())
            return "the loop calls through a pointer at " + locationOf(*opaque);
        return "the loop calls " + name.str() + " at " + locationOf(*opaque) +
               ", which is out of sight and may use it";
    }
    for (const Function &function : *loop.function->getParent())
        if (sharesMemory(function.getName()) && !function.use_empty())
            return "it may be shared through " + function.getName().str();
    return "";
}

} // namespace ipv
