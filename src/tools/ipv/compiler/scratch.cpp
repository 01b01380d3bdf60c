// Proves arrays to be scratch, which need not be saved.
//
// If every iteration writes the same bytes of an array, and has written them before it reads any,
// then it reads only its own values and those that the array had before the loop. A resumed run has
// both. It also leaves the array as the loop would have, provided that it has an iteration left to
// run; so a loop with scratch arrays commits only once it knows that it goes on.
#include "effects.h"

#include <llvm/Analysis/LoopInfo.h>
#include <llvm/Analysis/PostDominators.h>

using namespace llvm;

namespace ipv
{
namespace
{

bool endsNormally(const MainLoop &loop, BasicBlock *block)
{
    return any_of(successors(block), [&](BasicBlock *next) {
        return !loop.blocks.count(next) && !isAbnormalExit(loop, next);
    });
}

// Leaves one iteration that runs to its end. The code is no longer valid, but its shape tells which
// blocks depend on which branches.
void cutToOneIteration(FlatLoop &loop)
{
    for (BasicBlock *block : loop.blocks) {
        Instruction *end = block->getTerminator();
        BasicBlock *inside =
            *find_if(successors(block), [&](BasicBlock *next) { return loop.blocks.count(next); });
        for (unsigned i = 0; i < end->getNumSuccessors(); i++)
            if (!loop.blocks.count(end->getSuccessor(i)))
                end->setSuccessor(i, inside);
    }
    loop.latch->getTerminator()->eraseFromParent();
    IRBuilder<>(loop.latch).CreateUnreachable();
}

class ScratchFinder
{
  public:
    ScratchFinder(const FlatLoop &loop, const Effects &effects, Blocks alwaysRun)
        : loop(loop), effects(effects), alwaysRun(std::move(alwaysRun)), dominators(*loop.function),
          postDominators(*loop.function), loops(dominators)
    {
    }

    // `uses` are one path's effects, in program order.
    bool isScratch(const std::vector<const Effect *> &uses)
    {
        std::vector<Instruction *> writes;
        std::vector<Instruction *> reads;
        for (const Effect *use : uses) {
            if (use->instruction->getFunction() != loop.function ||
                (use->flags & (IPV_POINTERS | IPV_FOLLOWS)))
                return false;
            if ((use->flags & IPV_READS) && !readsBack(*use->instruction, writes))
                reads.push_back(use->instruction);
            if ((use->flags & IPV_WRITES) && !reads.empty())
                return false;
            if (use->flags & IPV_WRITES)
                writes.push_back(use->instruction);
        }
        return !writes.empty() &&
               all_of(writes, [&](Instruction *write) { return precedes(*write, reads); });
    }

  private:
    using Values = DenseSet<const Value *>; // and the blocks that may or may not run

    // As in q[i] = sum; dot += p[i] * q[i];
    bool readsBack(Instruction &read, const std::vector<Instruction *> &writes) const
    {
        return isa<LoadInst>(read) && any_of(writes, [&](Instruction *write) {
                   return isa<StoreInst>(write) &&
                          write->getOperand(0)->getType() == read.getType() &&
                          alike(write->getOperand(1), read.getOperand(0)) &&
                          loops.getLoopFor(write->getParent()) ==
                              loops.getLoopFor(read.getParent()) &&
                          dominators.dominates(write, &read);
               });
    }

    // In a loop that holds a read too, the first trip must already write all.
    bool precedes(Instruction &write, const std::vector<Instruction *> &reads)
    {
        for (Loop *inner = loops.getLoopFor(write.getParent()); inner;
             inner = inner->getParentLoop())
            if (any_of(reads, [&](Instruction *read) { return inner->contains(read); }) &&
                !writesSameBytes(write, inner))
                return false;
        return alwaysRun.count(write.getParent()) && writesSameBytes(write, nullptr);
    }

    bool writesSameBytes(Instruction &write, Loop *inner)
    {
        const Values &varying = varyingIn(inner);
        SmallVector<Value *, 3> place;
        if (auto *store = dyn_cast<StoreInst>(&write))
            place = {store->getPointerOperand()};
        else if (auto *block = dyn_cast<MemIntrinsic>(&write))
            place = {block->getRawDest(), block->getLength()};
        else if (auto *call = dyn_cast<CallBase>(&write))
            append_range(place, call->args());
        return !varying.count(write.getParent()) &&
               none_of(place, [&](Value *value) { return varying.count(value); });
    }

    bool variesByItself(Instruction &instruction, const BasicBlock *header) const
    {
        if (auto *load = dyn_cast<LoadInst>(&instruction))
            return load->getType()->isFloatingPointTy() || !effects.isInvariant(*load);
        if (isa<PHINode>(instruction))
            return instruction.getParent() == header;
        return instruction.mayReadOrWriteMemory() || isa<AllocaInst>(instruction);
    }

    // What may differ between two trips of an inner loop, or of the main loop if that is null.
    const Values &varyingIn(Loop *inner)
    {
        auto [known, isNew] = variations.try_emplace(inner);
        Values &varying = known->second;
        std::vector<Instruction *> work;
        auto add = [&](Instruction *instruction) {
            if ((inner ? inner->contains(instruction) : loop.contains(instruction)) &&
                varying.insert(instruction).second)
                work.push_back(instruction);
        };
        if (!isNew)
            return varying;
        for (BasicBlock *block : inner ? inner->getBlocks() : loop.blocks.getArrayRef())
            for (Instruction &instruction : *block)
                if (variesByItself(instruction, inner ? inner->getHeader() : loop.header))
                    add(&instruction);
        while (!work.empty()) {
            Instruction *instruction = work.back();
            work.pop_back();
            for (User *user : instruction->users())
                add(cast<Instruction>(user));
            if (!instruction->isTerminator() ||
                (inner && inner->isLoopExiting(instruction->getParent())))
                continue;
            for (BasicBlock *block : controlledBy(instruction->getParent())) {
                varying.insert(block);
                add(block->getTerminator());
            }
            for (BasicBlock *next : successors(instruction))
                if (instruction->getNumSuccessors() > 1 || varying.count(instruction->getParent()))
                    for (PHINode &choice : next->phis())
                        add(&choice);
        }
        return varying;
    }

    // The blocks of which a branch decides whether they run.
    Blocks controlledBy(BasicBlock *branch) const
    {
        Blocks controlled;
        const DomTreeNode *join = postDominators.getNode(branch)->getIDom();
        for (BasicBlock *next : successors(branch))
            for (const DomTreeNode *node = postDominators.getNode(next);
                 node != join && node->getBlock(); node = node->getIDom())
                controlled.insert(node->getBlock());
        return controlled;
    }

    const FlatLoop &loop;
    const Effects &effects;
    Blocks alwaysRun; // before any `break`
    DominatorTree dominators;
    PostDominatorTree postDominators;
    LoopInfo loops;
    std::map<Loop *, Values> variations;
};

} // namespace

BasicBlock *findEntryTest(const MainLoop &loop)
{
    DominatorTree dominators(*loop.function);
    BasicBlock *test = nullptr;
    Blocks before;
    // An array in place must not be read between the end of an iteration and its commit.
    auto isWork = [](Instruction &any) {
        auto *step = isa<LoadInst>(any) ? dyn_cast<GEPOperator>(any.getOperand(0)) : nullptr;
        bool isMember = step && step->getSourceElementType()->isStructTy();
        return any.mayHaveSideEffects() ||
               (isa<LoadInst>(any) && !isMember && mayBeVersioned(any.getOperand(0)) &&
                any.getType()->isFloatingPointTy());
    };
    for (BasicBlock *block : loop.blocks) {
        if (any_of(*block, isWork) ||
            (block != loop.header &&
             !all_of(predecessors(block), [&](BasicBlock *from) { return before.count(from); })))
            break;
        before.insert(block);
        if (endsNormally(loop, block) && isa<BranchInst>(block->getTerminator()) &&
            dominators.dominates(block, loop.latch))
            test = block;
    }
    return test;
}

DenseSet<unsigned> findScratch(FlatLoop &loop, const Effects &effects, BasicBlock *entryTest)
{
    std::map<unsigned, std::vector<const Effect *>> uses;
    for (const Effect &effect : effects.all)
        uses[effect.address.path].push_back(&effect);
    Blocks alwaysRun;
    for (BasicBlock *block : loop.blocks) {
        alwaysRun.insert(block);
        if (!entryTest && endsNormally(loop, block))
            break;
        entryTest = block == entryTest ? nullptr : entryTest;
    }
    cutToOneIteration(loop);
    ScratchFinder finder(loop, effects, alwaysRun);
    DenseSet<unsigned> scratch;
    for (const auto &[path, ofPath] : uses)
        if (finder.isScratch(ofPath))
            scratch.insert(path);
    return scratch;
}

} // namespace ipv
