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
constexpr const char *REGISTRATION = "mpipmem_ipv_register";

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
    callRuntime(builder, "object", nullptr,
                {&local, bytes, builder.getInt64(isAggregate ? IPV_AGGREGATE : IPV_SCALAR),
                 builder.getInt64(0)});
    if (isAggregate)
        local.setMetadata(REGISTERED_AGGREGATE, MDNode::get(local.getContext(), {}));
    for (Instruction *end : ends) {
        if (!dominators.dominates(&local, end) || (local.isStaticAlloca() && !end->isTerminator()))
            continue;
        builder.SetInsertPoint(end);
        callRuntime(builder, "forget", nullptr, {&local});
    }
}

// String literals are numbered, so their text stands for their name.
uint64_t nameHash(const GlobalObject &global)
{
    const auto *variable = dyn_cast<GlobalVariable>(&global);
    const auto *data = variable && variable->hasPrivateLinkage()
                           ? dyn_cast<ConstantDataSequential>(variable->getInitializer())
                           : nullptr;
    return hashText((data ? data->getRawDataValues() : withoutNumber(global.getName())).str()) | 1;
}

// The members of an ipv_global; empty if the runtime need not know it.
SmallVector<Constant *, 4> describeGlobal(GlobalObject &global, IRBuilder<> &builder)
{
    auto *variable = dyn_cast<GlobalVariable>(&global);
    auto *function = dyn_cast<Function>(&global);
    Type *type = global.getValueType();
    bool isConstant = variable && variable->isConstant() && !variable->isDeclarationForLinker();
    bool isCallable = function && !function->isIntrinsic() && function->hasAddressTaken() &&
                      (!function->isDeclaration() || isStateless(function->getName().str()));
    bool isWritable = variable && isVariable(*variable);
    if ((!isConstant && !isCallable && !isWritable) || global.hasExternalWeakLinkage() ||
        global.getName().startswith("llvm.") || global.getName().startswith("mpipmem_ipv_"))
        return {};
    global.setUnnamedAddr(GlobalValue::UnnamedAddr::None); // or two might share an address
    ipv_object_kind kind = type->isAggregateType() ? IPV_AGGREGATE : IPV_SCALAR;
    uint64_t bytes =
        function ? 1 : global.getParent()->getDataLayout().getTypeAllocSize(type).getFixedSize();
    return {ConstantExpr::getPointerCast(&global, builder.getInt8PtrTy()), builder.getInt64(bytes),
            builder.getInt64(isWritable ? kind : IPV_READ_ONLY),
            builder.getInt64(nameHash(global))};
}

void registerSharedBuffers(Module &module)
{
    std::vector<CallBase *> calls;
    for (Function &function : module)
        if (function.getName().startswith("MPI_") && sharesMemory(function.getName()))
            for (User *user : function.users())
                if (auto *call = dyn_cast<CallBase>(user))
                    calls.push_back(call);
    for (CallBase *call : calls) {
        IRBuilder<> builder(call);
        for (Value *argument : call->args())
            if (argument->getType() == builder.getInt8PtrTy())
                callRuntime(builder, "share", nullptr, argument);
    }
}

Function *defineRegistration(Module &module)
{
    Function *function =
        Function::Create(FunctionType::get(Type::getVoidTy(module.getContext()), false),
                         GlobalValue::InternalLinkage, REGISTRATION, module);
    IRBuilder<> builder(BasicBlock::Create(module.getContext(), "", function));
    std::vector<GlobalObject *> globals;
    for (GlobalObject &global : module.global_objects())
        globals.push_back(&global);
    registerSharedBuffers(module);
    std::vector<Constant *> rows;
    for (GlobalObject *global : globals) {
        SmallVector<Constant *, 4> row = describeGlobal(*global, builder);
        if (!row.empty() && global->isThreadLocal())
            callRuntime(builder, "object", nullptr,
                        SmallVector<Value *, 4>(row.begin(), row.end()));
        else if (!row.empty())
            rows.push_back(ConstantStruct::getAnon(row));
    }
    callRuntime(builder, "globals", nullptr,
                {defineTable(module, rows), builder.getInt64(rows.size())});
    builder.CreateRetVoid();
    return function;
}

} // namespace

Constant *defineTable(Module &module, ArrayRef<Constant *> rows)
{
    PointerType *pointer = Type::getInt8PtrTy(module.getContext());
    if (rows.empty())
        return ConstantPointerNull::get(pointer);
    ArrayType *type = ArrayType::get(rows[0]->getType(), rows.size());
    auto *table = new GlobalVariable(module, type, true, GlobalValue::PrivateLinkage,
                                     ConstantArray::get(type, rows), "mpipmem_ipv_table");
    return ConstantExpr::getPointerCast(table, pointer);
}

bool isVariable(const GlobalVariable &global)
{
    StringRef name = global.getName();
    return !global.isConstant() && global.getValueType()->isSized() && !name.startswith("llvm.") &&
           !name.startswith("mpipmem_ipv_") && !name.startswith(".gomp_"); // OpenMP's locks
}

void registerGlobals(IRBuilder<> &builder)
{
    Module &module = *builder.GetInsertBlock()->getModule();
    Function *registration = module.getFunction(REGISTRATION);
    builder.CreateCall(registration ? registration : defineRegistration(module))->setDoesNotThrow();
}

void registerLocals(Function &function, SmallPtrSetImpl<Function *> &done)
{
    if (!done.insert(&function).second)
        return;
    SmallVector<AllocaInst *, 16> locals;
    SmallVector<Instruction *, 4> ends;
    for (Instruction &instruction : instructions(function)) {
        if (auto *local = dyn_cast<AllocaInst>(&instruction))
            locals.push_back(local);
        else if (isa<ReturnInst>(instruction) || isa<ResumeInst>(instruction) ||
                 calleeName(instruction) == "llvm.stackrestore")
            ends.push_back(&instruction);
    }
    DominatorTree dominators(function);
    for (AllocaInst *local : locals)
        registerLocal(*local, dominators, ends);
    for (User *user : function.users())
        if (auto *instruction = dyn_cast<Instruction>(user))
            registerLocals(*instruction->getFunction(), done);
}

bool mayBeVersioned(Value *address)
{
    Value *base = baseOf(address);
    if (const auto *global = dyn_cast<GlobalVariable>(base))
        return isVariable(*global) && global->getValueType()->isAggregateType();
    if (const auto *local = dyn_cast<AllocaInst>(base))
        return local->hasMetadata(REGISTERED_AGGREGATE);
    return !isa<ConstantPointerNull>(base) && !isa<UndefValue>(base) && !isa<Function>(base);
}

} // namespace ipv
