// The values that the identity of a state of format 1 covers. Their order decides the hash, so this
// must go on finding exactly what it finds now. See runtime/format1.c.
#include "effects.h"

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
class InputFinder
{
  public:
    explicit InputFinder(const MainLoop &loop) : loop(loop)
    {
        busy.insert(loop.header);
        for (Instruction *instruction : loop.instructions())
            if (instruction->getFunction() != loop.function || changesData(*instruction) ||
                (isa<PHINode>(instruction) && instruction->getParent() == loop.header))
                add(instruction);
        for (size_t before = 0; before < seen.size();) {
            before = seen.size();
            for (BasicBlock *block : reverse(loop.blocks)) // a branch may hinge on later ones
                if (choiceMatters(loop, block, busy, seen))
                    add(block->getTerminator());
        }
    }

    SetVector<Value *> inputs;

  private:
    void add(Value *root)
    {
        for (SmallVector<Value *, 32> work{root}; !work.empty();) {
            Value *value = work.pop_back_val();
            if (!seen.insert(value))
                continue;
            auto *instruction = dyn_cast<Instruction>(value);
            auto *argument = dyn_cast<Argument>(value);
            bool isInside = instruction && (instruction->getFunction() != loop.function ||
                                            loop.blocks.count(instruction->getParent()));
            if (isInside)
                busy.insert(instruction->getParent());
            if (isInside || isa<ConstantExpr>(value))
                append_range(work, cast<User>(value)->operand_values());
            else if ((instruction || isa<GlobalVariable>(value) ||
                      (argument && argument->getParent() == loop.function)) &&
                     !loop.temporaries.count(value) && !isTime(value))
                inputs.insert(value);
        }
    }

    const MainLoop &loop;
    SetVector<Value *> seen;
    Blocks busy; // blocks with an instruction of the slice
};

} // namespace

void Format1::addInput(Value *value)
{
    Type *type = value->getType();
    if (type->isPointerTy()) {
        Type *pointee = type->getPointerElementType();
        bool isLinked = holdsPointers(pointee) || !pointee->isSized() || pointee->isIntegerTy(8);
        callRuntime(builder, "format1_input", nullptr,
                    {handle, builder.CreatePtrToInt(value, builder.getInt64Ty()),
                     builder.getInt64(isLinked ? IPV_LINKED : IPV_NUMBERS)});
    } else if (type->isAggregateType()) {
        unsigned count =
            type->isStructTy() ? type->getStructNumElements() : type->getArrayNumElements();
        for (unsigned i = 0; i < count; i++)
            addInput(builder.CreateExtractValue(value, i));
    } else if (type->isSized()) {
        uint64_t bits = layout.getTypeSizeInBits(type);
        Value *number = builder.CreateBitCast(builder.CreateFreeze(value), builder.getIntNTy(bits));
        for (uint64_t shift = 0; shift < bits; shift += 64)
            callRuntime(builder, "format1_input", nullptr,
                        {handle, builder.CreateLShr(number, shift), builder.getInt64(IPV_VALUE)});
    }
}

SetVector<Value *> findFormat1Inputs(const MainLoop &loop)
{
    return InputFinder(loop).inputs;
}

} // namespace ipv
