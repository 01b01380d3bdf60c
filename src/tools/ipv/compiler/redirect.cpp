// Sends each access, and each buffer of a library call, to the version that the runtime chooses.
#include "analyses.h"
#include "passes.h"

#include <llvm/Transforms/Utils/BasicBlockUtils.h>
#include <llvm/Transforms/Utils/Cloning.h>
#include <llvm/Transforms/Utils/LoopUtils.h>
#include <llvm/Transforms/Utils/ScalarEvolutionExpander.h>

using namespace llvm;

namespace ipv
{
namespace
{

constexpr size_t WORDS = sizeof(ipv_access) / sizeof(int64_t);

// A kernel, ready to be rewritten.
struct Descriptor {
    const Kernel *kernel = nullptr;
    std::vector<Value *> words;  // the ipv_access structures
    std::vector<unsigned> slots; // of each access
    std::vector<unsigned> mains; // the slot that all accesses through its base can often share
};

// Accesses through one base share a slot, except for reads beside a write: each of those may come
// before or after the update.
void assignSlots(Descriptor &descriptor)
{
    const std::vector<Access> &accesses = descriptor.kernel->accesses;
    for (unsigned i = 0; i < accesses.size(); i++) {
        auto sameBase = [&](const Access &other) { return other.base == accesses[i].base; };
        auto write = find_if(accesses, [&](const Access &other) {
            return sameBase(other) && (other.flags & IPV_WRITE);
        });
        bool hasWrite = write != accesses.end();
        unsigned main = (hasWrite ? write : find_if(accesses, sameBase)) - accesses.begin();
        descriptor.mains.push_back(main);
        descriptor.slots.push_back(hasWrite && !(accesses[i].flags & IPV_WRITE) ? i : main);
    }
}

// Appends the members of an ipv_access, in their order.
void describe(Descriptor &descriptor, const Access &access, unsigned slot, SCEVExpander &expander)
{
    IRBuilder<> builder(descriptor.kernel->entry);
    auto expand = [&](const SCEV *value) {
        return builder.CreateZExt(expander.expandCodeFor(value, nullptr, descriptor.kernel->entry),
                                  builder.getInt64Ty());
    };
    Value *flags = builder.getInt64(access.flags);
    for (auto [less, more] : access.conditions) {
        Value *holds = builder.CreateICmpSLE(expand(less), expand(more));
        flags = builder.CreateSelect(holds, flags,
                                     builder.getInt64(access.flags | IPV_UNBOUNDED | IPV_MAYBE));
    }
    Value *base = builder.CreatePtrToInt(access.base, builder.getInt64Ty());
    // One byte on, a variable's address cannot be taken for the end of the variable before it.
    bool isObject = isa<GlobalVariable>(access.base) || isa<AllocaInst>(access.base);
    descriptor.words.insert(descriptor.words.end(),
                            {builder.CreateAdd(base, builder.getInt64(isObject)),
                             builder.CreateAdd(base, expand(access.offset)), expand(access.bytes),
                             flags, builder.getInt64(slot), builder.getInt64(access.loop)});
    for (unsigned d = 0; d < IPV_MAX_DEPTH; d++)
        descriptor.words.push_back(d < access.strides.size() ? expand(access.strides[d])
                                                             : builder.getInt64(0));
    for (unsigned d = 0; d < IPV_MAX_DEPTH; d++)
        descriptor.words.push_back(d < access.counts.size() ? expand(access.counts[d])
                                                            : builder.getInt64(1));
}

Value *allocate(Function &function, Type *type, size_t count)
{
    IRBuilder<> builder(&function.getEntryBlock().front());
    return builder.CreateAlloca(type, builder.getInt64(count));
}

// Emits the description and returns each access's shift, which is 0 while all arrays are copied.
std::vector<Value *> askRuntime(const Descriptor &descriptor, Value *space, Analyses &analyses)
{
    Instruction *entry = descriptor.kernel->entry;
    IRBuilder<> builder(entry);
    Type *word = builder.getInt64Ty();
    BasicBlock *before = entry->getParent();
    Value *active =
        entry->getModule()->getOrInsertGlobal("mpipmem_ipv_active", builder.getInt32Ty());
    Instruction *asking = SplitBlockAndInsertIfThen(
        builder.CreateIsNotNull(builder.CreateLoad(builder.getInt32Ty(), active)), entry, false,
        nullptr, &analyses.dominators, &analyses.loops);

    builder.SetInsertPoint(asking);
    for (size_t i = 0; i < descriptor.words.size(); i++)
        builder.CreateStore(descriptor.words[i], builder.CreateConstGEP1_64(word, space, i));
    Value *answers = builder.CreateConstGEP1_64(word, space, descriptor.words.size());
    callRuntime(builder, "kernel", nullptr,
                {space, builder.getInt64(descriptor.slots.size()), answers});

    std::vector<Value *> shifts(descriptor.slots.size());
    for (unsigned slot : descriptor.slots) {
        if (shifts[slot])
            continue;
        PHINode *shift = PHINode::Create(word, 2, "shift", &entry->getParent()->front());
        shift->addIncoming(builder.getInt64(0), before);
        shift->addIncoming(
            builder.CreateLoad(word, builder.CreateConstGEP1_64(word, answers, slot)),
            asking->getParent());
        shifts[slot] = shift;
    }
    return shifts;
}

// Shifts the pointer that an address is computed from, which the optimizer can then do once for a
// whole nest. It would not see that u + index[i] + shift is (u + shift) + index[i].
Value *shifted(IRBuilder<> &builder, Value *address, Value *shift)
{
    if (isa<GetElementPtrInst>(address) || isa<BitCastInst>(address)) {
        Instruction *copy = cast<Instruction>(address)->clone();
        copy->setOperand(0, shifted(builder, copy->getOperand(0), shift));
        return builder.Insert(copy);
    }
    Value *bytes = builder.CreatePointerCast(address, builder.getInt8PtrTy());
    return builder.CreatePointerCast(builder.CreateGEP(builder.getInt8Ty(), bytes, shift),
                                     address->getType());
}

void shiftOperand(Instruction &instruction, unsigned operand, Value *shift)
{
    IRBuilder<> builder(&instruction);
    instruction.setOperand(operand, shifted(builder, instruction.getOperand(operand), shift));
}

// Adds a copy of a nest, which runs in its place if `condition` holds.
void duplicate(Loop &nest, Value *condition, ValueToValueMapTy &copies, Analyses &analyses)
{
    formLCSSARecursively(nest, analyses.dominators, &analyses.loops, nullptr);
    BasicBlock *choice = nest.getLoopPreheader();
    BasicBlock *preheader =
        SplitBlock(choice, choice->getTerminator(), &analyses.dominators, &analyses.loops);
    SmallVector<BasicBlock *, 4> exits;
    SmallVector<BasicBlock *, 16> blocks;
    nest.getUniqueExitBlocks(exits);
    Loop *copy = cloneLoopWithPreheader(preheader, choice, &nest, copies, ".shared",
                                        &analyses.loops, &analyses.dominators, blocks);
    remapInstructionsInBlocks(blocks, copies);
    ReplaceInstWithInst(choice->getTerminator(),
                        BranchInst::Create(copy->getLoopPreheader(), preheader, condition));
    for (BasicBlock *exit : exits) {
        for (PHINode &phi : exit->phis()) {
            for (unsigned i = 0, count = phi.getNumIncomingValues(); i < count; i++) {
                Value *copied = copies.lookup(phi.getIncomingValue(i));
                if (nest.contains(phi.getIncomingBlock(i)))
                    phi.addIncoming(copied ? copied : phi.getIncomingValue(i),
                                    cast<BasicBlock>(copies[phi.getIncomingBlock(i)]));
            }
        }
    }
    analyses.dominators.recalculate(*choice->getParent());
}

void rewrite(const Descriptor &descriptor, Value *space, Analyses &analyses)
{
    const std::vector<Access> &accesses = descriptor.kernel->accesses;
    std::vector<Value *> shifts = askRuntime(descriptor, space, analyses);
    // After the first update, reads and writes use one version. The optimizer must be able to see
    // that, or it will take them for overlapping arrays and not vectorize.
    if (descriptor.kernel->nest && descriptor.slots != descriptor.mains) {
        IRBuilder<> builder(descriptor.kernel->entry);
        Value *areEqual = builder.getTrue();
        for (size_t i = 0; i < accesses.size(); i++)
            areEqual =
                builder.CreateAnd(areEqual, builder.CreateICmpEQ(shifts[descriptor.slots[i]],
                                                                 shifts[descriptor.mains[i]]));
        ValueToValueMapTy copies;
        duplicate(*descriptor.kernel->nest, areEqual, copies, analyses);
        for (size_t i = 0; i < accesses.size(); i++)
            shiftOperand(*cast<Instruction>(copies[accesses[i].instruction]), accesses[i].operand,
                         shifts[descriptor.mains[i]]);
    }
    for (size_t i = 0; i < accesses.size(); i++)
        shiftOperand(*accesses[i].instruction, accesses[i].operand, shifts[descriptor.slots[i]]);
}

void redirectMessage(CallBase &call, Message message)
{
    IRBuilder<> builder(&call);
    Value *buffer = call.getArgOperand(message.buffer);
    // Even a scalar or MPI_BOTTOM is described, since a datatype can reach anywhere from there.
    // MPI libraries differ in what a datatype handle is, so it is passed by address.
    Value *type = allocate(*call.getFunction(), call.getArgOperand(message.type)->getType(), 1);
    builder.CreateStore(call.getArgOperand(message.type), type);
    Value *version = callRuntime(
        builder, "message", builder.getInt8PtrTy(),
        {buffer, call.getArgOperand(message.count), type, builder.getInt64(message.use)});
    call.setArgOperand(message.buffer, builder.CreatePointerCast(version, buffer->getType()));
}

void instrumentWait(CallBase &call)
{
    IRBuilder<> builder(&call);
    bool isSingle = call.getArgOperand(0)->getType()->isPointerTy();
    callRuntime(builder, "before_wait", nullptr,
                {isSingle ? builder.getInt64(1) : call.getArgOperand(0),
                 call.getArgOperand(isSingle ? 0 : 1)});
    builder.SetInsertPoint(call.getNextNode());
    callRuntime(builder, "after_wait", nullptr, {});
}

void instrument(Instruction &instruction)
{
    IRBuilder<> builder(&instruction);
    auto *call = dyn_cast<CallBase>(&instruction);
    StringRef name = calleeName(instruction);
    if (call && call->doesNotReturn()) {
        callRuntime(builder, "abandon", nullptr, {});
        return;
    }
    bool isLibrary = call && classify(*call) == Callee::Library;
    if (isLibrary && completesRequests(name))
        return instrumentWait(*call);
    if (isLibrary && name == "MPI_Irecv")
        return call->setCalledFunction(instruction.getModule()->getOrInsertFunction(
            "mpipmem_ipv_irecv", call->getFunctionType()));
    SmallVector<Message, 2> messages = call ? messagesOf(*call) : SmallVector<Message, 2>();
    for (Use &operand : call ? call->args() : instruction.operands()) {
        unsigned number = operand.getOperandNo();
        if (!operand->getType()->isPointerTy() || !mayBeVersioned(operand) ||
            any_of(messages, [&](Message message) { return message.buffer == number; }) ||
            (call && classify(*call) == Callee::Defined && !call->isByValArgument(number)))
            continue;
        callRuntime(builder, "escape", nullptr,
                    {operand, builder.CreateGlobalStringPtr(
                                  name.empty() ? instruction.getOpcodeName() : name)});
    }
    if (!call)
        return;
    for (Message message : messages)
        redirectMessage(*call, message);
}

} // namespace

void redirect(const Blocks &blocks, const std::vector<Kernel> &kernels, Analyses &analyses)
{
    if (blocks.empty())
        return;
    Function &function = *blocks.front()->getParent();
    std::vector<Instruction *> instrumented;
    for (BasicBlock *block : blocks)
        for (Instruction &instruction : *block)
            if (needsRuntimeCall(instruction))
                instrumented.push_back(&instruction);

    // All descriptions are computed first: the analyses don't survive changes to the control flow.
    std::vector<Descriptor> descriptors(kernels.size());
    size_t most = 0;
    {
        SCEVExpander expander(analyses.evolution, function.getParent()->getDataLayout(), "ipv");
        for (size_t k = 0; k < kernels.size(); k++) {
            descriptors[k].kernel = &kernels[k];
            assignSlots(descriptors[k]);
            for (size_t i = 0; i < kernels[k].accesses.size(); i++)
                describe(descriptors[k], kernels[k].accesses[i], descriptors[k].slots[i], expander);
            most = std::max(most, kernels[k].accesses.size());
        }
    }
    Value *space = allocate(function, Type::getInt64Ty(function.getContext()), most * (WORDS + 1));
    for (const Descriptor &descriptor : descriptors)
        rewrite(descriptor, space, analyses);
    for (Instruction *instruction : instrumented)
        instrument(*instruction);
}

} // namespace ipv
