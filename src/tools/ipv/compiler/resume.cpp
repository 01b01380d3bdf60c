// Makes a loop commit and resume: tells the runtime its arrays, effects and inputs.
#include "effects.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/IR/CFG.h>
#include <llvm/Support/Path.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>

#include <optional>

using namespace llvm;

namespace ipv
{
namespace
{

class Instrumenter
{
  public:
    Instrumenter(MainLoop &loop, const Summary &summary)
        : loop(loop), summary(summary), module(*loop.function->getParent()),
          builder(loop.preheader->getTerminator())
    {
        builder.SetCurrentDebugLocation(loop.marker->getDebugLoc());
    }

    void run()
    {
        // Only a pragma without newer features can have left a state of format 1.
        bool hasFormat1 =
            loop.isInlined && !loop.function->hasPersonalityFn() && all_of(loop.items(), isSection);
        SetVector<Value *> oldInputs = hasFormat1 ? findFormat1Inputs(loop) : SetVector<Value *>();
        registerGlobals(builder);
        create();
        for (const Summary::Entry &input : summary.inputs)
            addInput(input.name, input.value);
        addItems();
        if (hasFormat1)
            describeFormat1(oldInputs);
        for (const Summary::Entry &root : summary.roots)
            call("root", {text(root.name), builder.getInt64(root.path), root.value});
        for (const Summary::Entry &bound : summary.bounds)
            call("bound",
                 {text(bound.name), builder.CreateBitCast(bound.value, builder.getInt64Ty())});
        startAndCommit();
        markExits();
        loop.marker->replaceAllUsesWith(ConstantInt::get(loop.marker->getType(), 0));
        loop.marker->eraseFromParent();
        loop.marker = nullptr;
    }

  private:
    static bool isSection(const PragmaItem &item)
    {
        return item.clause.empty() &&
               !holdsPointers(item.address->getType()->getPointerElementType());
    }

    Constant *text(StringRef contents)
    {
        Constant *&known = texts[contents];
        return known = known ? known : builder.CreateGlobalStringPtr(contents, "mpipmem_ipv_text");
    }

    CallInst *call(StringRef name, SmallVector<Value *, 6> arguments)
    {
        arguments.insert(arguments.begin(), handle);
        return callRuntime(builder, name, nullptr, arguments);
    }

    // The members of an ipv_description and of each ipv_effect, in their order.
    void create()
    {
        std::vector<Constant *> effects;
        for (const auto &[name, effect] : summary.effects) {
            const Address &at = effect.address;
            SmallVector<Constant *, 9> members{text(name)};
            for (int64_t word : {int64_t(at.path), int64_t(effect.target), at.offset, effect.bytes,
                                 at.stride, at.from, at.to, effect.flags})
                members.push_back(builder.getInt64(word));
            effects.push_back(ConstantStruct::getAnon(members));
        }
        Constant *description = ConstantStruct::getAnon(
            {text(sys::path::filename(loop.location)), text(loop.name), text(summary.doubt),
             defineTable(module, effects), builder.getInt64(effects.size()),
             builder.getInt64(summary.codeHash), builder.getInt64(summary.flags)});
        Value *every = builder.getInt64(1);
        for (const PragmaItem &item : loop.items())
            every = item.clause == "every" ? item.number : every;
        Value *comm = loop.marker->getArgOperand(1);
        handle = callRuntime(builder, "create", builder.getInt8PtrTy(),
                             {defineTable(module, description), comm, every});
    }

    void addItems()
    {
        for (const PragmaItem &item : loop.items()) {
            if (item.clause == "scratch")
                call("scratch", {item.address, item.number});
            if (!isSection(item))
                continue;
            Array array{item.name.str(), nullptr, hiddenAccess(loop, item.address), ""};
            array.call = call("array", {text(item.name), item.address, item.number,
                                        builder.getInt64(array.copyReason.empty() ? 0 : IPV_COPY)});
            loop.arrays.push_back(array);
        }
    }

    void describeFormat1(const SetVector<Value *> &inputs)
    {
        uint64_t hash = std::stoull(loop.marker->getFnAttr(SOURCE_HASH).getValueAsString().str());
        format1.emplace(Format1{loop, builder, module.getDataLayout(),
                                callRuntime(builder, "format1", builder.getInt8PtrTy(),
                                            {handle, builder.getInt64(hash)})});
        format1->addCarried();
        for (Value *input : inputs)
            format1->addInput(input);
    }

    void addInput(const std::string &name, Value *value)
    {
        Type *type = value->getType();
        if (type->isAggregateType()) {
            unsigned count =
                type->isStructTy() ? type->getStructNumElements() : type->getArrayNumElements();
            for (unsigned i = 0; i < count; i++)
                addInput(name, builder.CreateExtractValue(value, i));
        } else if (type->isSized() && !type->isPtrOrPtrVectorTy()) {
            uint64_t bits = module.getDataLayout().getTypeSizeInBits(type);
            Value *number =
                builder.CreateBitCast(builder.CreateFreeze(value), builder.getIntNTy(bits));
            for (uint64_t shift = 0; shift < bits; shift += 64)
                call("input", {text(name), builder.CreateLShr(number, shift)});
        }
    }

    // The counter and the other carried values pass through memory, where the runtime sees them.
    void startAndCommit()
    {
        IRBuilder<> atEntry(&loop.function->getEntryBlock().front());
        IRBuilder<> atLatch(loop.latch->getTerminator());
        atLatch.SetCurrentDebugLocation(loop.marker->getDebugLoc());
        SmallVector<std::pair<PHINode *, Value *>, 8> slots;
        for (PHINode &carried : loop.header->phis()) {
            Type *type = carried.getType();
            Value *slot = atEntry.CreateAlloca(type);
            Value *first = carried.getIncomingValueForBlock(loop.preheader);
            builder.CreateStore(isa<UndefValue>(first) ? Constant::getNullValue(type) : first,
                                slot);
            call("extent",
                 {text(nameOfValue(&carried)), slot,
                  builder.getInt64(module.getDataLayout().getTypeStoreSize(type)),
                  builder.getInt64(IPV_CHECKED | (type->isPointerTy() ? IPV_POINTER : 0))});
            if (format1)
                format1->addScalars(slot, type, 0, 0);
            atLatch.CreateStore(carried.getIncomingValueForBlock(loop.latch), slot);
            slots.emplace_back(&carried, slot);
        }
        CallInst *start = call("start", {builder.getInt64(loop.versionsUnnamed)});
        start->setCannotDuplicate();
        if (summary.entryTest) {
            BasicBlock *body = *find_if(successors(summary.entryTest),
                                        [&](BasicBlock *next) { return loop.blocks.count(next); });
            loop.blocks.insert(SplitBlockPredecessors(body, summary.entryTest, ".commit"));
            atLatch.SetInsertPoint(loop.blocks.back()->getTerminator());
        }
        callRuntime(atLatch, "commit", nullptr, {handle})->setCannotDuplicate();
        loop.start = start;
        for (auto [carried, slot] : slots)
            carried->setIncomingValueForBlock(loop.preheader,
                                              builder.CreateLoad(carried->getType(), slot));
    }

    void markExits()
    {
        MapVector<BasicBlock *, Blocks> exits;
        for (BasicBlock *block : loop.blocks)
            for (BasicBlock *next : successors(block))
                if (!loop.blocks.count(next))
                    exits[next].insert(block);
        for (auto &[to, from] : exits) {
            bool isAbnormal = isAbnormalExit(loop, to);
            BasicBlock *edge = SplitBlockPredecessors(to, from.getArrayRef(), ".leave");
            if (!edge)
                throw Error{locationOf(*from[0]->getTerminator()),
                            "a computed goto leaves the loop"};
            builder.SetInsertPoint(edge->getTerminator());
            if (!isAbnormal)
                call("end", {});
            else if (loop.function->hasPersonalityFn())
                call("unwind", {});
            else
                callRuntime(builder, "abandon", nullptr, {});
        }
    }

    MainLoop &loop;
    const Summary &summary;
    Module &module;
    IRBuilder<> builder; // at the end of the preheader
    Value *handle = nullptr;
    std::optional<Format1> format1;
    StringMap<Constant *> texts;
};

} // namespace

void makeResumable(MainLoop &loop, const Summary &summary)
{
    Instrumenter(loop, summary).run();
}

} // namespace ipv
