// Shows the analyses what OpenMP's parallel regions do, and rejects what cannot be resumed.
//
// Clang moves a region into a function, which OpenMP's runtime calls with the addresses of the
// variables that it shares. Beside each such call goes a plain one that never runs. It is followed
// like any other, and then optimized away.
#include "passes.h"

#include <llvm/IR/InstIterator.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>

using namespace llvm;

namespace ipv
{
namespace
{

// __kmpc_fork_call(place, count, body, shared...) has each thread call body(id, id, shared...).
constexpr const char *FORK = "__kmpc_fork_call";
constexpr unsigned BODY = 2, FIRST_SHARED = 3, THREAD_IDS = 2;

bool isBody(StringRef function)
{
    return function.startswith(".omp_outlined") || function.startswith(".omp_task_entry");
}

bool isOnlyLoaded(const Argument &pointer)
{
    return all_of(pointer.uses(), [](const Use &use) {
        const auto *call = dyn_cast<CallBase>(use.getUser());
        if (call && isBody(calleeName(*call)))
            return isOnlyLoaded(*calledFunction(*call)->getArg(use.getOperandNo()));
        return isa<LoadInst>(use.getUser());
    });
}

// Whether this is a scalar variable whose address only regions get.
bool isPlainScalar(const Value &value)
{
    const auto *local = dyn_cast<AllocaInst>(&value);
    if (!local || local->isArrayAllocation() || local->getAllocatedType()->isAggregateType())
        return false;
    return all_of(local->uses(), [](const Use &use) {
        const User *user = use.getUser();
        return isa<LoadInst>(user) || calleeName(*user) == FORK || isBody(calleeName(*user)) ||
               (isa<StoreInst>(user) && use.getOperandNo() == StoreInst::getPointerOperandIndex());
    });
}

Value *inNewVariable(IRBuilder<> &builder, Value *value)
{
    IRBuilder<> atEntry(&builder.GetInsertBlock()->getParent()->getEntryBlock().front());
    Value *variable = atEntry.CreateAlloca(value->getType());
    builder.CreateStore(value, variable);
    return variable;
}

void exposeRegion(CallBase &fork)
{
    auto *body = cast<Function>(fork.getArgOperand(BODY)->stripPointerCasts());
    IRBuilder<> real(&fork);
    IRBuilder<> shown(SplitBlockAndInsertIfThen(real.getFalse(), &fork, false));
    real.SetInsertPoint(&fork);
    SmallVector<Value *, 8> arguments(THREAD_IDS, inNewVariable(shown, shown.getInt32(0)));
    for (Use &shared : drop_begin(fork.args(), FIRST_SHARED)) {
        Value *variable = shared;
        if (!isPlainScalar(*variable) || !isOnlyLoaded(*body->getArg(arguments.size()))) {
            arguments.push_back(variable);
            continue;
        }
        // With copies for both calls, the variable can leave memory and its value be followed.
        Type *type = cast<AllocaInst>(variable)->getAllocatedType();
        arguments.push_back(inNewVariable(shown, shown.CreateLoad(type, variable)));
        shared.set(inNewVariable(real, real.CreateLoad(type, variable)));
    }
    shown.CreateCall(body, arguments);
}

bool runsInRegion(const Function &function, SmallPtrSetImpl<const Function *> &seen)
{
    if (!seen.insert(&function).second)
        return false;
    return isBody(function.getName()) || any_of(function.users(), [&](const User *user) {
               const auto *call = dyn_cast<CallBase>(user);
               return call && runsInRegion(*call->getFunction(), seen);
           });
}

bool isThreadLocal(Value *value)
{
    const auto *global = dyn_cast<GlobalVariable>(baseOf(value));
    return global && global->isThreadLocal();
}

} // namespace

bool callsOpenMp(const Value &value)
{
    return calleeName(value).startswith("__kmpc_");
}

void exposeRegions(Module &module)
{
    std::vector<CallBase *> forks;
    for (Function &function : module)
        for (Instruction &instruction : instructions(function))
            if (calleeName(instruction) == FORK)
                forks.push_back(cast<CallBase>(&instruction));
    for (CallBase *fork : forks)
        exposeRegion(*fork);
}

void rejectUnresumableThreads(const MainLoop &loop, const Function &real)
{
    SmallPtrSet<const Function *, 8> seen;
    if (runsInRegion(real, seen))
        throw Error{loop.location, "a persisted loop cannot run inside a parallel region: put the "
                                   "region inside the loop"};
    std::vector<Instruction *> all = loop.instructions();
    bool forks = any_of(all, [](const Instruction *any) { return calleeName(*any) == FORK; });
    for (Instruction *instruction : all) {
        if (isOneOf(calleeName(*instruction), "__kmpc_omp_task_alloc __kmpc_fork_teams"))
            throw Error{locationOf(*instruction),
                        "what OpenMP's tasks and teams write cannot be followed: use parallel for"};
        if (forks && any_of(instruction->operand_values(), isThreadLocal))
            throw Error{locationOf(*instruction),
                        "other threads' copies of a thread-local variable cannot be saved"};
    }
}

} // namespace ipv
