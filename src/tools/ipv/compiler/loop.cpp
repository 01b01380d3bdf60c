// Finds a marked loop, follows its calls, and checks that it can be resumed.
#include "passes.h"

#include <llvm/ADT/DepthFirstIterator.h>
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>
#include <llvm/Transforms/Utils/Cloning.h>

using namespace llvm;

namespace ipv
{
namespace
{

constexpr unsigned MAX_INSTRUCTIONS = 20000; // in a function, after inlining

Function *definedCallee(const Instruction &instruction)
{
    const auto *call = dyn_cast<CallBase>(&instruction);
    return call && classify(*call) == Callee::Defined ? calledFunction(*call) : nullptr;
}

bool isRecursive(Function &function)
{
    SetVector<Function *> reached;
    reached.insert(&function);
    for (size_t i = 0; i < reached.size(); i++) {
        for (const Instruction &instruction : instructions(*reached[i])) {
            Function *callee = definedCallee(instruction);
            if (callee == &function)
                return true;
            if (callee)
                reached.insert(callee);
        }
    }
    return false;
}

// Inlines one level of the calls among `candidates`. False if there was nothing to inline.
bool inlineCalls(MainLoop &loop, const std::vector<Instruction *> &candidates)
{
    std::vector<CallBase *> calls;
    for (Instruction *instruction : candidates)
        if (definedCallee(*instruction))
            calls.push_back(cast<CallBase>(instruction));
    bool changed = false;
    for (CallBase *call : calls) {
        Function *callee = call->getCalledFunction();
        InlineFunctionInfo info;
        if (!callee || callee->isVarArg() || callee->callsFunctionThatReturnsTwice() ||
            call->getFunction()->getInstructionCount() > MAX_INSTRUCTIONS ||
            callee->getFnAttribute("target-features") !=
                call->getFunction()->getFnAttribute("target-features") ||
            isRecursive(*callee) || !InlineFunction(*call, info, nullptr, false).isSuccess())
            continue;
        loop.temporaries.insert(info.StaticAllocas.begin(), info.StaticAllocas.end());
        changed = true;
    }
    return changed;
}

// Points the remaining calls at private copies, so that code outside the loop stays as it is.
void copyCallees(MainLoop &loop)
{
    DenseMap<Function *, Function *> copies;
    for (bool changed = true; changed;) {
        while (inlineCalls(loop, loop.instructions()))
            refreshBlocks(loop);
        changed = false;
        for (Instruction *instruction : loop.instructions()) {
            Function *callee = definedCallee(*instruction);
            if (!callee || loop.callees.count(callee))
                continue;
            if (callee == loop.host)
                throw Error{placeOf(*instruction), "a persisted loop cannot run inside another"};
            Function *&copy = copies[callee];
            if (!copy) {
                ValueToValueMapTy map;
                copy = CloneFunction(callee, map);
                copy->setLinkage(GlobalValue::InternalLinkage);
                for (auto promise : {Attribute::ReadOnly, Attribute::ReadNone})
                    copy->removeFnAttr(promise);
                loop.callees.insert(copy);
            }
            auto *call = cast<CallBase>(instruction);
            call->setCalledOperand(
                ConstantExpr::getPointerCast(copy, call->getCalledOperand()->getType()));
            changed = true;
        }
    }
}

// A function is a candidate if the loop mentions it, or calls through a pointer of its type.
void findCallbacks(MainLoop &loop)
{
    auto add = [&](Function *function) {
        if (function && !function->isDeclaration() && !loop.callees.count(function) &&
            none_of(instructions(*function),
                    [](Instruction &any) { return calleeName(any) == MARKER; }))
            loop.callbacks.insert(function);
    };
    for (size_t before = SIZE_MAX; before != loop.callbacks.size();) {
        before = loop.callbacks.size();
        for (Instruction *instruction : loop.instructions()) {
            if (callsOpenMp(*instruction))
                continue; // a region's body is in the loop already
            for (Value *operand : instruction->operands())
                add(dyn_cast<Function>(operand->stripPointerCasts()));
            auto *call = dyn_cast<CallBase>(instruction);
            if (!call || !call->isIndirectCall())
                continue;
            for (Function &function : *loop.host->getParent())
                if (function.getFunctionType() == call->getFunctionType() &&
                    function.hasAddressTaken())
                    add(&function);
        }
    }
}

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
        throw Error{loop.place, "a computed goto leads to the top of this loop"};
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
                throw Error{placeOf(*instruction),
                            "this waits for a request from before the iteration, which a resumed "
                            "run would not have"};
            pending = nullptr;
        }
    }
    if (pending)
        throw Error{placeOf(*pending), "this request is still pending when the iteration commits"};
}

bool predatesLoop(const MainLoop &loop, Value *pointer)
{
    Value *base = baseOf(pointer);
    if (isa<PHINode>(base) && cast<PHINode>(base)->getParent() == loop.header)
        return !isa<Constant>(cast<PHINode>(base)->getIncomingValueForBlock(loop.preheader));
    if (const auto *instruction = dyn_cast<Instruction>(base); instruction && !isa<LoadInst>(base))
        return instruction->getFunction() == loop.host &&
               !loop.blocks.count(const_cast<BasicBlock *>(instruction->getParent()));
    for (unsigned i = 2; i < loop.marker->arg_size(); i += 2)
        if (alike(base, baseOf(loop.marker->getArgOperand(i))))
            return true;
    return false;
}

// Whether every copy of a pointer can be followed, and none reaches unknown code.
bool staysInSight(Value *pointer, SmallPtrSetImpl<Value *> &seen)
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
            return staysInSight(user, seen);
        auto *call = dyn_cast<CallBase>(user);
        if (!call || classify(*call) == Callee::Opaque)
            return false;
        if (classify(*call) != Callee::Defined)
            return !call->getType()->isPointerTy() || call->use_empty();
        Function *callee = calledFunction(*call);
        return use.getOperandNo() < callee->arg_size() &&
               staysInSight(callee->getArg(use.getOperandNo()), seen);
    });
}

bool isPrivate(Value *address)
{
    Value *base = baseOf(address);
    SmallPtrSet<Value *, 32> seen;
    // Not even a static global is private: unknown code can call back into a function with it.
    return (isa<AllocaInst>(base) || isOneOf(calleeName(*base), "malloc calloc aligned_alloc")) &&
           staysInSight(base, seen);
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

// Reverse post-order, with the ways out of a loop visited first so that they come last.
Blocks inProgramOrder(Function &function, const LoopInfo &loops)
{
    std::vector<BasicBlock *> finished;
    SmallPtrSet<BasicBlock *, 32> seen;
    std::function<void(BasicBlock *)> visit = [&](BasicBlock *block) {
        if (!seen.insert(block).second)
            return;
        SmallVector<BasicBlock *, 8> next;
        if (loops.isLoopHeader(block))
            loops.getLoopFor(block)->getExitBlocks(next);
        append_range(next, reverse(SmallVector<BasicBlock *, 2>(successors(block))));
        for_each(next, visit);
        finished.push_back(block);
    };
    visit(&function.getEntryBlock());
    return {finished.rbegin(), finished.rend()};
}

void refreshBlocks(MainLoop &loop)
{
    DominatorTree dominators(*loop.host);
    LoopInfo loops(dominators);
    const Loop *found = loops.getLoopFor(loop.header);
    if (!found || found->getHeader() != loop.header)
        throw Error{loop.place, "this loop never repeats"};
    loop.blocks.clear();
    for (BasicBlock *block : inProgramOrder(*loop.host, loops))
        if (found->contains(block))
            loop.blocks.insert(block);
}

MainLoop findLoop(CallInst &marker)
{
    MainLoop loop;
    loop.host = marker.getFunction();
    loop.place = placeOf(marker);
    loop.marker = &marker;
    auto *branch = cast<BranchInst>(marker.getParent()->getTerminator());
    loop.after = branch->getSuccessor(0);

    DominatorTree dominators(*loop.host);
    LoopInfo loops(dominators);
    for (BasicBlock *block : inProgramOrder(*loop.host, loops)) {
        if (!loops.isLoopHeader(block) || !dominators.dominates(branch->getSuccessor(1), block))
            continue;
        normalize(loop, *loops.getLoopFor(block));
        refreshBlocks(loop);
        copyCallees(loop);
        findCallbacks(loop);
        return loop;
    }
    throw Error{loop.place, "this loop never repeats, or a goto leads into it"};
}

void rejectUnresumable(const MainLoop &loop)
{
    for (Instruction *instruction : loop.instructions()) {
        StringRef name = calleeName(*instruction);
        std::string place = placeOf(*instruction);
        if (name == MARKER || name == "mpipmem_ipv_open")
            throw Error{place, "a persisted loop cannot run inside another"};
        if (isOneOf(name, "rand random drand48 lrand48 mrand48 strtok"))
            throw Error{place, name.str() + " keeps a state that cannot be saved: use rand_r, "
                                            "erand48 or strtok_r with a variable of your own"};
        if (name.contains("longjmp") || name.contains("setjmp"))
            throw Error{place, "a persisted loop cannot use setjmp or longjmp"};
        if (isOneOf(name, "free realloc") && predatesLoop(loop, instruction->getOperand(0)))
            throw Error{place, "this frees memory that a resumed run would need"};
    }
    for (PHINode &carried : loop.header->phis()) {
        Value *next = carried.getIncomingValueForBlock(loop.latch);
        if (next->getType()->isPointerTy() &&
            isOneOf(calleeName(*baseOf(next)), "malloc calloc realloc aligned_alloc") &&
            !predatesLoop(loop, next))
            throw Error{
                placeOf(*cast<Instruction>(baseOf(next))),
                "memory allocated in one iteration is used in the next, and cannot be saved"};
    }
    rejectPendingRequests(loop);
}

bool isDeath(const MainLoop &loop, BasicBlock *exit)
{
    for (const Instruction &instruction : *exit)
        if (isOneOf(calleeName(instruction), "MPI_Abort raise kill") &&
            !is_contained(depth_first(loop.after), exit))
            return true;
    for (BasicBlock *block : depth_first(exit)) {
        if (is_contained(successors(loop.after), block) || isa<ReturnInst>(block->getTerminator()))
            return false;
        for (const Instruction &instruction : *block)
            if (calleeName(instruction) == "MPI_Finalize")
                return false;
    }
    return true;
}

std::string hiddenAccess(const MainLoop &loop, Value *address)
{
    if (!mayBeVersioned(address))
        return "it is a scalar or a constant";
    const Instruction *opaque = nullptr;
    bool receives = false;
    for (const Instruction *instruction : loop.instructions()) {
        const auto *call = dyn_cast<CallBase>(instruction);
        if (!opaque && call && classify(*call) == Callee::Opaque && !call->doesNotReturn())
            opaque = call;
        receives |= calleeName(*instruction) == "MPI_Irecv";
    }
    // Unknown code may also complete a receive, unseen.
    if (!(opaque && receives) && isPrivate(address))
        return "";
    if (opaque && callsOpenMp(*opaque))
        return "OpenMP's threads may use it, at " + placeOf(*opaque);
    if (opaque) {
        StringRef name = calleeName(*opaque);
        return "the loop calls " + (name.empty() ? "through a pointer" : name.str()) + " at " +
               placeOf(*opaque) + ", which is out of sight and may use it";
    }
    for (const Function &function : *loop.host->getParent())
        if (sharesMemory(function.getName()) && !function.use_empty())
            return "it may be shared through " + function.getName().str();
    return "";
}

} // namespace ipv
