// Makes a loop commit and resume: tells the runtime its arrays, scalars and inputs.
#include "passes.h"

#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/CFG.h>
#include <llvm/Support/Path.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>

using namespace llvm;

namespace ipv
{

Prologue::Prologue(MainLoop &loop, uint64_t codeHash)
    : loop(loop), builder(loop.preheader->getTerminator()),
      layout(loop.host->getParent()->getDataLayout())
{
    builder.SetCurrentDebugLocation(loop.marker->getDebugLoc());
    registerGlobals(builder);
    bool isAlone = none_of(loop.instructions(), [](const Instruction *instruction) {
        return isa<CallBase>(instruction) && communicates(*cast<CallBase>(instruction));
    });
    handle = callRuntime(builder, "open", builder.getInt8PtrTy(),
                         {builder.CreateGlobalStringPtr(sys::path::filename(loop.place)),
                          builder.getInt64(codeHash), loop.marker->getArgOperand(1),
                          builder.getInt64(isAlone)});
}

void Prologue::addArray(const std::string &name, Value *address, Value *bytes, int64_t flags)
{
    Array array{name, nullptr, hiddenAccess(loop, address), ""};
    array.call = callRuntime(builder, "array", nullptr,
                             {handle, builder.CreateGlobalStringPtr(name), address, bytes,
                              builder.getInt64(flags | (array.copyReason.empty() ? 0 : IPV_COPY))});
    loop.arrays.push_back(array);
}

// Pointers get cells of their own, since they must be translated.
void Prologue::addCells(Value *address, Type *type, uint64_t offset, int64_t flags)
{
    if (!holdsPointers(type) || type->isPointerTy()) {
        loop.movesPointers |= type->isPointerTy();
        Value *bytes = builder.CreatePointerCast(address, builder.getInt8PtrTy());
        callRuntime(builder, "cell", nullptr,
                    {handle, builder.CreateConstGEP1_64(builder.getInt8Ty(), bytes, offset),
                     builder.getInt64(layout.getTypeStoreSize(type)),
                     builder.getInt64(flags | (type->isPointerTy() ? IPV_POINTER : 0))});
    } else if (auto *record = dyn_cast<StructType>(type)) {
        for (unsigned i = 0; i < record->getNumElements(); i++)
            addCells(address, record->getElementType(i),
                     offset + layout.getStructLayout(record)->getElementOffset(i), flags);
    } else if (type->isArrayTy()) {
        Type *element = type->getArrayElementType();
        for (uint64_t i = 0; i < type->getArrayNumElements(); i++)
            addCells(address, element, offset + i * layout.getTypeAllocSize(element), flags);
    }
}

namespace
{

void addNamedArrays(Prologue &prologue)
{
    MainLoop &loop = prologue.loop;
    StringRef names;
    getConstantStringInfo(loop.marker->getArgOperand(0), names);
    for (unsigned i = 2; i < loop.marker->arg_size(); i += 2) {
        auto [name, rest] = names.split('\n');
        names = rest;
        Value *address = loop.marker->getArgOperand(i);
        if (holdsPointers(address->getType()->getPointerElementType()))
            throw Error{loop.place, "'" + name.str() +
                                        "' is or holds pointers, which mean nothing to another "
                                        "run: name the numbers, as in u[0:n] or rows[0][0:n*m]"};
        prologue.addArray(name.str(), address, loop.marker->getArgOperand(i + 1), 0);
        prologue.named.push_back(baseOf(address));
    }
}

void addInput(Prologue &prologue, Value *value)
{
    IRBuilder<> &builder = prologue.builder;
    Type *type = value->getType();
    if (type->isPointerTy()) {
        Type *pointee = type->getPointerElementType();
        bool isLinked = holdsPointers(pointee) || !pointee->isSized() || pointee->isIntegerTy(8);
        callRuntime(builder, "input", nullptr,
                    {prologue.handle, builder.CreatePtrToInt(value, builder.getInt64Ty()),
                     builder.getInt64(isLinked ? IPV_LINKED : IPV_NUMBERS)});
    } else if (type->isAggregateType()) {
        unsigned count =
            type->isStructTy() ? type->getStructNumElements() : type->getArrayNumElements();
        for (unsigned i = 0; i < count; i++)
            addInput(prologue, builder.CreateExtractValue(value, i));
    } else if (type->isSized()) {
        uint64_t bits = prologue.layout.getTypeSizeInBits(type);
        Value *number = builder.CreateBitCast(builder.CreateFreeze(value), builder.getIntNTy(bits));
        for (uint64_t shift = 0; shift < bits; shift += 64)
            callRuntime(
                builder, "input", nullptr,
                {prologue.handle, builder.CreateLShr(number, shift), builder.getInt64(IPV_VALUE)});
    }
}

// The counter and the other carried values pass through memory, where the runtime sees them.
void startAndCommit(Prologue &prologue)
{
    MainLoop &loop = prologue.loop;
    IRBuilder<> &builder = prologue.builder;
    IRBuilder<> atEntry(&loop.host->getEntryBlock().front());
    IRBuilder<> atLatch(loop.latch->getTerminator());
    atLatch.SetCurrentDebugLocation(loop.marker->getDebugLoc());
    SmallVector<std::pair<PHINode *, Value *>, 8> homes;
    for (PHINode &carried : loop.header->phis()) {
        Value *home = atEntry.CreateAlloca(carried.getType());
        Value *first = carried.getIncomingValueForBlock(loop.preheader);
        builder.CreateStore(
            isa<UndefValue>(first) ? Constant::getNullValue(carried.getType()) : first, home);
        prologue.addCells(home, carried.getType(), 0, 0);
        atLatch.CreateStore(carried.getIncomingValueForBlock(loop.latch), home);
        homes.emplace_back(&carried, home);
    }
    CallInst *start = callRuntime(builder, "start", nullptr, {prologue.handle});
    CallInst *commit = callRuntime(atLatch, "commit", nullptr, {prologue.handle});
    start->setCannotDuplicate();
    commit->setCannotDuplicate();
    loop.start = start;
    loop.commit = commit;
    for (auto [carried, home] : homes)
        carried->setIncomingValueForBlock(loop.preheader,
                                          builder.CreateLoad(carried->getType(), home));
}

void markExits(Prologue &prologue)
{
    MainLoop &loop = prologue.loop;
    IRBuilder<> &builder = prologue.builder;
    SetVector<std::pair<BasicBlock *, BasicBlock *>> edges;
    for (BasicBlock *block : loop.blocks)
        for (BasicBlock *next : successors(block))
            if (!loop.blocks.count(next))
                edges.insert({block, next});
    for (auto [from, to] : edges) {
        bool dies = isDeath(loop, to);
        BasicBlock *edge = SplitBlockPredecessors(to, {from}, ".leave");
        if (!edge)
            throw Error{placeOf(*from->getTerminator()), "a computed goto leaves the loop"};
        builder.SetInsertPoint(edge->getTerminator());
        if (dies)
            callRuntime(builder, "abandon", nullptr, {});
        else
            callRuntime(builder, "end", nullptr, {prologue.handle});
    }
}

} // namespace

void makeResumable(MainLoop &loop, uint64_t codeHash)
{
    SetVector<Value *> inputs = findInputs(loop);
    Prologue prologue(loop, codeHash);
    addNamedArrays(prologue);
    addCarried(prologue);
    for (Value *input : inputs)
        addInput(prologue, input);
    startAndCommit(prologue);
    markExits(prologue);
    loop.marker->replaceAllUsesWith(ConstantInt::get(loop.marker->getType(), 0));
    loop.marker->eraseFromParent();
    loop.marker = nullptr;
}

} // namespace ipv
