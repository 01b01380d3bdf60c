// Finds the values that make a loop's problem what it is. A value that only decides what is
// printed, or when a test kills the program, is not among them; nor is the time.
#include "passes.h"

#include <llvm/IR/CFG.h>
#include <llvm/IR/InstIterator.h>

using namespace llvm;

namespace ipv
{
namespace
{

constexpr int TIME_DEPTH = 8;

bool readsClock(const Value &value)
{
    return isOneOf(calleeName(value),
                   "MPI_Wtime omp_get_wtime clock clock_gettime gettimeofday getrusage");
}

bool isTime(const Value *value, int depth = TIME_DEPTH)
{
    auto recurse = [&](const Value *other) { return isTime(other, depth - 1); };
    if (depth == 0)
        return false;
    if (isa<AllocaInst>(value) || isa<GlobalVariable>(value)) {
        Type *type = value->getType()->getPointerElementType();
        return any_of(value->users(), [&](const User *user) {
            const auto *store = dyn_cast<StoreInst>(user);
            return readsClock(*user) ||
                   (store && !type->isAggregateType() && recurse(store->getValueOperand()));
        });
    }
    if (const auto *call = dyn_cast<CallBase>(value)) {
        const Function *callee = calledFunction(*call);
        return readsClock(*call) ||
               (callee && any_of(instructions(*callee), [&](const Instruction &instruction) {
                    return isa<ReturnInst>(instruction) && instruction.getNumOperands() == 1 &&
                           recurse(instruction.getOperand(0));
                }));
    }
    const auto *instruction = dyn_cast<Instruction>(value);
    return instruction && !isa<PHINode>(value) && any_of(instruction->operands(), recurse);
}

bool changesData(const Instruction &instruction)
{
    const auto *call = dyn_cast<CallBase>(&instruction);
    if (!call)
        return instruction.mayWriteToMemory() && !isa<LoadInst>(instruction);
    StringRef name = calleeName(*call);
    if (classify(*call) != Callee::Library)
        return classify(*call) != Callee::Inert;
    return isa<IntrinsicInst>(call) || name.startswith("mem") || name.startswith("cblas_") ||
           (communicates(*call) && name != "MPI_Barrier");
}

// A backward slice from the loop's stores, carried values and ways of ending.
class Slice
{
  public:
    explicit Slice(const MainLoop &loop) : loop(loop)
    {
        busy.insert(loop.header);
        for (Instruction *instruction : loop.instructions())
            if (instruction->getFunction() != loop.host || changesData(*instruction) ||
                (isa<PHINode>(instruction) && instruction->getParent() == loop.header))
                add(instruction);
        for (size_t before = 0; before < seen.size();) {
            before = seen.size();
            for (BasicBlock *block : reverse(loop.blocks)) // a branch may hinge on later ones
                if (block->getTerminator()->getNumSuccessors() > 1 && choiceMatters(block))
                    add(block->getTerminator());
        }
    }

    SetVector<Value *> inputs;

  private:
    void add(Value *root)
    {
        for (SmallVector<Value *, 32> work{root}; !work.empty();) {
            Value *value = work.pop_back_val();
            if (!seen.insert(value).second)
                continue;
            auto *instruction = dyn_cast<Instruction>(value);
            auto *argument = dyn_cast<Argument>(value);
            bool isInside = instruction && (instruction->getFunction() != loop.host ||
                                            loop.blocks.count(instruction->getParent()));
            if (isInside)
                busy.insert(instruction->getParent());
            if (isInside || isa<ConstantExpr>(value))
                append_range(work, cast<User>(value)->operand_values());
            else if ((instruction || isa<GlobalVariable>(value) ||
                      (argument && argument->getParent() == loop.host)) &&
                     !loop.temporaries.count(value) && !isTime(value))
                inputs.insert(value);
        }
    }

    // Whether a branch can lead to different work, or to the same with different values.
    bool choiceMatters(BasicBlock *from) const
    {
        SetVector<BasicBlock *> reached(succ_begin(from), succ_end(from));
        BasicBlock *next = nullptr;
        unsigned ways = 0;
        for (size_t i = 0; i < reached.size(); i++) {
            BasicBlock *block = reached[i];
            bool isOutside = !loop.blocks.count(block);
            if (isOutside && isDeath(loop, block))
                continue;
            if (isOutside || busy.count(block)) {
                next = block;
                ways++;
            } else {
                reached.insert(succ_begin(block), succ_end(block));
            }
        }
        if (ways != 1 || !busy.count(next))
            return ways > 1;
        auto isOnTheWay = [&](BasicBlock *block) {
            return block == from || (reached.count(block) && block != next);
        };
        return count_if(predecessors(next), isOnTheWay) > 1 &&
               any_of(next->phis(), [&](PHINode &phi) { return seen.count(&phi); });
    }

    const MainLoop &loop;
    SmallPtrSet<Value *, 32> seen;
    SmallPtrSet<BasicBlock *, 32> busy; // blocks with an instruction of the slice
};

} // namespace

SetVector<Value *> findInputs(const MainLoop &loop)
{
    return Slice(loop).inputs;
}

} // namespace ipv
