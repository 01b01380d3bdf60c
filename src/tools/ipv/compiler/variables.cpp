// Tells the runtime where the program's variables lie.
#include "passes.h"

#include <llvm/IR/Dominators.h>
#include <llvm/IR/InstIterator.h>

using namespace llvm;

namespace ipv
{
namespace
{

constexpr const char *REGISTERED_AGGREGATE = "mpipmem.aggregate";

// Locals are zeroed for the same reason as allocations: see runtime/allocators.c.
void registerLocal(AllocaInst &local, const DominatorTree &dominators, ArrayRef<Instruction *> ends)
{
    Instruction *next = local.getNextNode();
    while (isa<AllocaInst>(next))
        next = next->getNextNode();
    IRBuilder<> builder(next);
    Type *type = local.getAllocatedType();
    bool isAggregate = type->isAggregateType() || local.isArrayAllocation();
    Value *bytes = builder.CreateMul(
        builder.CreateZExt(local.getArraySize(), builder.getInt64Ty()),
        builder.getInt64(local.getModule()->getDataLayout().getTypeAllocSize(type)));
    builder.CreateMemSet(&local, builder.getInt8(0), bytes, local.getAlign());
    callRuntime(builder, "object", nullptr, {&local, bytes, builder.getInt64(isAggregate)});
    if (isAggregate)
        local.setMetadata(REGISTERED_AGGREGATE, MDNode::get(local.getContext(), {}));
    for (Instruction *end : ends) {
        if (!dominators.dominates(&local, end) || (local.isStaticAlloca() && !isa<ReturnInst>(end)))
            continue;
        builder.SetInsertPoint(end);
        callRuntime(builder, "forget", nullptr, {&local});
    }
}

} // namespace

bool isRegistered(const GlobalVariable &global)
{
    StringRef name = global.getName();
    return !global.isConstant() && global.getValueType()->isSized() && !name.startswith("llvm.") &&
           !name.startswith("mpipmem_ipv_") && !name.startswith(".gomp_"); // OpenMP's locks
}

void registerGlobals(IRBuilder<> &builder)
{
    Module &module = *builder.GetInsertBlock()->getModule();
    for (GlobalVariable &global : module.globals()) {
        Type *type = global.getValueType();
        if (isRegistered(global) && !global.hasExternalWeakLinkage())
            callRuntime(builder, "object", nullptr,
                        {&global, builder.getInt64(module.getDataLayout().getTypeAllocSize(type)),
                         builder.getInt64(type->isAggregateType())});
    }
}

void registerLocals(Function &host, SmallPtrSetImpl<Function *> &done)
{
    if (!done.insert(&host).second)
        return;
    SmallVector<AllocaInst *, 16> locals;
    SmallVector<Instruction *, 4> ends;
    for (Instruction &instruction : instructions(host)) {
        if (auto *local = dyn_cast<AllocaInst>(&instruction))
            locals.push_back(local);
        else if (isa<ReturnInst>(instruction) || calleeName(instruction) == "llvm.stackrestore")
            ends.push_back(&instruction);
    }
    DominatorTree dominators(host);
    for (AllocaInst *local : locals)
        registerLocal(*local, dominators, ends);
    for (User *user : host.users())
        if (auto *instruction = dyn_cast<Instruction>(user))
            registerLocals(*instruction->getFunction(), done);
}

bool mayBeVersioned(Value *address)
{
    Value *base = baseOf(address);
    if (const auto *global = dyn_cast<GlobalVariable>(base))
        return isRegistered(*global) && global->getValueType()->isAggregateType();
    if (const auto *local = dyn_cast<AllocaInst>(base))
        return local->hasMetadata(REGISTERED_AGGREGATE);
    return !isa<ConstantPointerNull>(base) && !isa<UndefValue>(base) && !isa<Function>(base);
}

} // namespace ipv
