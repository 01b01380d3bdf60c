// Follows a loop's calls: really, if it is small, and always in a copy for the analyses.
#include "passes.h"

#include <llvm/IR/DebugInfo.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/Transforms/Utils/Cloning.h>

using namespace llvm;

namespace ipv
{
namespace
{

// In instructions. Versioning in place makes several copies of each, for Clang to optimize.
constexpr size_t MAX_INLINED_SIZE = 2000;
// Beyond this, the analyses take all calls of a function together.
constexpr size_t MAX_FLAT_SIZE = 200000;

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

// Inlines one level of the loop's calls. False if there was nothing to inline.
bool inlineCalls(MainLoop &loop)
{
    std::vector<CallBase *> calls;
    std::vector<Instruction *> all = loop.instructions();
    size_t size = all.size();
    DenseMap<Function *, bool> recurses;
    for (Instruction *instruction : all)
        if (definedCallee(*instruction))
            calls.push_back(cast<CallBase>(instruction));
    bool changed = false;
    for (CallBase *call : calls) {
        Function *callee = call->getCalledFunction();
        InlineFunctionInfo info;
        if (callee && !recurses.count(callee))
            recurses[callee] = isRecursive(*callee);
        if (!callee || callee->isVarArg() || callee->callsFunctionThatReturnsTwice() ||
            size > MAX_FLAT_SIZE ||
            callee->getFnAttribute("target-features") !=
                call->getFunction()->getFnAttribute("target-features") ||
            recurses[callee] || !InlineFunction(*call, info, nullptr, false).isSuccess())
            continue;
        loop.temporaries.insert(info.StaticAllocas.begin(), info.StaticAllocas.end());
        size += callee->getInstructionCount();
        changed = true;
    }
    return changed;
}

// Points the remaining calls at private copies, so that code outside the loop stays as it is.
void copyCallees(MainLoop &loop)
{
    DenseMap<Function *, Function *> copies;
    for (bool changed = true; changed;) {
        while (inlineCalls(loop))
            refreshBlocks(loop);
        changed = false;
        for (Instruction *instruction : loop.instructions()) {
            Function *callee = definedCallee(*instruction);
            if (!callee || loop.callees.count(callee))
                continue;
            if (callee == loop.function)
                throw Error{locationOf(*instruction), "a persisted loop cannot run inside another"};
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

// With all its calls inlined, but for recursive ones.
size_t inlinedSize(const Instruction &instruction, DenseMap<Function *, size_t> &sizes)
{
    Function *callee = definedCallee(instruction);
    if (callee && sizes.try_emplace(callee, 0).second) {
        size_t size = 0;
        for (const Instruction &inner : instructions(*callee))
            size += inlinedSize(inner, sizes);
        sizes[callee] = std::min(size, MAX_FLAT_SIZE);
    }
    return callee ? sizes[callee] : !isa<DbgInfoIntrinsic>(instruction);
}

void findCallbacks(MainLoop &loop)
{
    auto isMarked = [](Function *function) {
        return any_of(instructions(*function),
                      [](Instruction &any) { return calleeName(any) == MARKER; });
    };
    for (std::vector<Instruction *> work = loop.instructions(); !work.empty();) {
        std::vector<Instruction *> next;
        for (Instruction *instruction : work) {
            auto *call = dyn_cast<CallBase>(instruction);
            if (!call)
                continue;
            for (Function *target : targetsOf(*call)) {
                if (loop.callees.count(target) || loop.callbacks.count(target) ||
                    (target != calledFunction(*call) && isMarked(target)))
                    continue;
                loop.callbacks.insert(target);
                for (Instruction &inner : instructions(*target))
                    next.push_back(&inner);
            }
        }
        work = next;
    }
}

// Linking may leave one structure under two names, and C lets void * stand for any pointer.
bool isCompatible(Type *a, Type *b, bool isLoose)
{
    if (a == b || !a->isPointerTy() || !b->isPointerTy())
        return a == b;
    a = a->getPointerElementType();
    b = b->getPointerElementType();
    return isLoose || isCompatible(a, b, false) ||
           (!structureName(a).empty() && structureName(a) == structureName(b));
}

// The address of a virtual function, too, is only ever taken by a cast.
bool mayBeCalledAs(const Function &function, FunctionType *type)
{
    if (function.isDeclaration() || function.arg_size() != type->getNumParams() ||
        !function.hasAddressTaken())
        return false;
    bool isCast =
        any_of(function.users(), [](const User *user) { return isa<ConstantExpr>(user); });
    return isCompatible(function.getReturnType(), type->getReturnType(), isCast) &&
           all_of(function.args(), [&](const Argument &argument) {
               return isCompatible(argument.getType(), type->getParamType(argument.getArgNo()),
                                   isCast);
           });
}

// Whether a variable lives for one iteration at most.
bool isDeclaredInside(const MainLoop &loop, AllocaInst &local)
{
    TinyPtrVector<DbgDeclareInst *> declarations = FindDbgDeclareUses(&local);
    auto isInside = [&](const Value *user) { return loop.contains(user); };
    if (!declarations.empty())
        return all_of(declarations, isInside);
    // One of the compiler's own. Code that cleans up after an exception lies outside the loop.
    return none_of(local.users(), [&](const User *user) {
        const BasicBlock *block = cast<Instruction>(user)->getParent();
        return !loop.contains(user) && !isAbnormalExit(loop, const_cast<BasicBlock *>(block));
    });
}

} // namespace

SmallVector<Function *, 2> targetsOf(const CallBase &call)
{
    SmallVector<Function *, 2> targets;
    if (Function *callee = definedCallee(call))
        return {callee};
    if (callsOpenMp(call) || isOutput(call))
        return targets; // a region's body is in the loop already
    for (Value *operand : call.operands())
        if (auto *function = dyn_cast<Function>(operand->stripPointerCasts()))
            if (!function->isDeclaration())
                targets.push_back(function);
    if (call.isIndirectCall())
        for (Function &function : *const_cast<Module *>(call.getModule()))
            if (mayBeCalledAs(function, call.getFunctionType()))
                targets.push_back(&function);
    return targets;
}

void inlineIfSmall(MainLoop &loop)
{
    DenseMap<Function *, size_t> sizes;
    size_t size = 0;
    for (const Instruction *instruction : loop.instructions())
        size += inlinedSize(*instruction, sizes);
    loop.isInlined = size <= MAX_INLINED_SIZE;
    if (!loop.isInlined)
        return;
    copyCallees(loop);
    findCallbacks(loop);
}

FlatLoop::FlatLoop(const MainLoop &real)
{
    ValueToValueMapTy copies;
    auto copyOf = [&](BasicBlock *block) { return cast<BasicBlock>(copies[block]); };
    function = CloneFunction(real.function, copies);
    location = real.location;
    marker = cast<CallInst>(copies[real.marker]);
    after = copyOf(real.after);
    preheader = copyOf(real.preheader);
    header = copyOf(real.header);
    latch = copyOf(real.latch);
    refreshBlocks(*this);

    // What is in memory in the real function must stay there.
    IRBuilder<> builder(marker);
    std::vector<Instruction *> pins;
    for (Instruction &instruction : real.function->getEntryBlock()) {
        auto *local = dyn_cast<AllocaInst>(&instruction);
        if (local && (real.temporaries.count(local) || isDeclaredInside(real, *local)))
            temporaries.insert(copies[local]);
        else if (local)
            pins.push_back(new PtrToIntInst(copies[local], builder.getInt64Ty(), "", marker));
    }
    while (inlineCalls(*this))
        refreshBlocks(*this);
    runPasses(function, "sroa");
    for (Instruction *pin : pins)
        pin->eraseFromParent();
    refreshBlocks(*this);
    findCallbacks(*this);

    for (BasicBlock *block : real.blocks)
        reals[copyOf(block)] = block;
    for (Argument &argument : real.function->args())
        reals[copies[&argument]] = &argument;
    for (Instruction &instruction : llvm::instructions(*real.function)) {
        Value *copy = copies.lookup(&instruction);
        if (copy && !real.contains(&instruction) && !temporaries.count(copy))
            reals.try_emplace(copy, &instruction);
    }
}

FlatLoop::~FlatLoop()
{
    function->eraseFromParent();
}

Value *FlatLoop::real(Value *value) const
{
    return isa<Constant>(value) ? value : reals.lookup(value);
}

} // namespace ipv
