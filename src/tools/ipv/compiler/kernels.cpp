// Divides code into kernels, and finds the addresses that each of their accesses covers.
#include "analyses.h"
#include "passes.h"

#include <llvm/ADT/Optional.h>
#include <llvm/Transforms/Utils/ScalarEvolutionExpander.h>

using namespace llvm;

namespace ipv
{
namespace
{

// start + the sum of i * stride, with one term for each loop around an access.
struct Affine {
    const SCEV *start;
    SmallVector<const SCEV *, IPV_MAX_DEPTH> strides;

    template <typename Function> Affine map(Function function) const
    {
        Affine result{function(start), {}};
        for (const SCEV *stride : strides)
            result.strides.push_back(function(stride));
        return result;
    }
};

// The operands of an instruction that are addresses which it reads or writes itself.
SmallVector<Access, 2> accessesOf(Instruction &instruction)
{
    SmallVector<Access, 2> accesses;
    auto add = [&](unsigned operand, int64_t flags) {
        if (!mayBeVersioned(instruction.getOperand(operand)))
            return;
        accesses.emplace_back();
        accesses.back().instruction = &instruction;
        accesses.back().operand = operand;
        accesses.back().flags = flags;
    };
    if (isa<LoadInst>(instruction))
        add(LoadInst::getPointerOperandIndex(), 0);
    if (isa<StoreInst>(instruction))
        add(StoreInst::getPointerOperandIndex(), IPV_WRITE);
    if (isa<MemTransferInst>(instruction))
        add(1, 0);
    if (isa<MemIntrinsic>(instruction))
        add(0, IPV_WRITE);
    return accesses;
}

const SCEV *bytesOf(Instruction &instruction, ScalarEvolution &evolution)
{
    Type *word = Type::getInt64Ty(instruction.getContext());
    if (auto *block = dyn_cast<MemIntrinsic>(&instruction))
        return evolution.getNoopOrZeroExtend(evolution.getSCEV(block->getLength()), word);
    return evolution.getStoreSizeOfExpr(word, getLoadStoreType(&instruction));
}

// The blocks from which a loop is left alive, and not by way of a failed assertion.
SmallVector<BasicBlock *, 2> liveExits(const Loop &loop)
{
    SmallVector<Loop::Edge, 4> edges;
    SmallVector<BasicBlock *, 2> exits;
    loop.getExitEdges(edges);
    for (auto [from, to] : edges)
        if (none_of(*to, [](Instruction &first) {
                return isOneOf(calleeName(first), "mpipmem_ipv_abandon mpipmem_ipv_unwind");
            }))
            exits.push_back(from);
    return exits;
}

// Describes one access over a whole loop nest.
class Describer
{
  public:
    Describer(Access &access, Loop &nest, Analyses &analyses)
        : access(access), nest(nest), analyses(analyses), evolution(analyses.evolution),
          word(Type::getInt64Ty(access.instruction->getContext()))
    {
        for (Loop *loop = analyses.loops.getLoopFor(access.instruction->getParent());
             loop != nest.getParentLoop(); loop = loop->getParentLoop()) {
            loops.push_back(loop);
            counts.push_back(tripCount(*loop));
        }
    }

    // False if the access has no one base in this nest.
    bool run()
    {
        const SCEV *address = evolution.getSCEV(access.instruction->getOperand(access.operand));
        const auto *base = dyn_cast<SCEVUnknown>(evolution.getPointerBase(address));
        if (!base || !isInvariant(base))
            return false;
        access.base = base->getValue();
        access.bytes = bytesOf(*access.instruction, evolution);
        Optional<Affine> offset = decompose(evolution.removePointerBase(address));
        if (!offset || !isInvariant(access.bytes) || !setExtent(*offset)) {
            access.flags |= IPV_UNBOUNDED | IPV_MAYBE;
            access.offset = access.bytes = evolution.getZero(word);
            access.strides.clear();
            access.counts.clear();
            access.conditions.clear();
        }
        return true;
    }

  private:
    bool isInvariant(const SCEV *value) const
    {
        return !isa<SCEVCouldNotCompute>(value) && evolution.isLoopInvariant(value, &nest) &&
               isSafeToExpandAt(value, nest.getLoopPreheader()->getTerminator(), evolution);
    }

    // An upper bound that is exact if the loop is left only at its latch; null if there is none.
    const SCEV *tripCount(const Loop &loop) const
    {
        BasicBlock *latch = loop.getLoopLatch();
        if (!latch || !loop.isLoopExiting(latch))
            return nullptr;
        const SCEV *repeats = evolution.getExitCount(&loop, latch);
        if (!isInvariant(repeats) || evolution.getTypeSizeInBits(repeats->getType()) > 64)
            return nullptr;
        return evolution.getAddExpr(evolution.getNoopOrZeroExtend(repeats, word),
                                    evolution.getOne(word));
    }

    // Whether the access happens in every trip of every loop that moves it.
    bool isCertain(const Affine &offset) const
    {
        BasicBlock *block = access.instruction->getParent();
        for (size_t d = 0; d < loops.size(); block = loops[d++]->getHeader()) {
            BasicBlock *latch = loops[d]->getLoopLatch();
            if (!latch || !analyses.dominators.dominates(block, latch))
                return false;
            for (BasicBlock *exit : liveExits(*loops[d]))
                if (offset.strides[d]->isZero() ? !analyses.dominators.dominates(block, exit)
                                                : exit != latch)
                    return false;
        }
        return true;
    }

    bool setExtent(const Affine &offset)
    {
        access.offset = offset.start;
        access.flags |= isCertain(offset) ? 0 : IPV_MAYBE;
        for (size_t d = 0; d < loops.size(); d++) {
            bool moves = !offset.strides[d]->isZero();
            if (!moves && access.strides.empty()) {
                access.flags |= IPV_REPEATED;
                continue;
            }
            if (moves && !counts[d])
                return false;
            if (access.strides.empty())
                access.loop = 1 + (find(nest.blocks(), loops[d]->getHeader()) - nest.block_begin());
            access.strides.push_back(offset.strides[d]);
            access.counts.push_back(moves ? counts[d]
                                          : evolution.getConstant(word, 2)); // "repeats"
        }
        return access.strides.size() <= IPV_MAX_DEPTH;
    }

    Optional<Affine> decompose(const SCEV *value)
    {
        if (isInvariant(value))
            return Affine{value, decltype(Affine::strides)(loops.size(),
                                                           evolution.getZero(value->getType()))};
        if (const auto *recurrence = dyn_cast<SCEVAddRecExpr>(value)) {
            size_t d = find(loops, recurrence->getLoop()) - loops.begin();
            const SCEV *step = recurrence->getStepRecurrence(evolution);
            Optional<Affine> result =
                d < loops.size() && isInvariant(step) ? decompose(recurrence->getStart()) : None;
            if (result)
                result->strides[d] = evolution.getAddExpr(result->strides[d], step);
            return result;
        }
        if (const auto *sum = dyn_cast<SCEVAddExpr>(value))
            return decomposeSum(*sum);
        if (const auto *product = dyn_cast<SCEVMulExpr>(value))
            return decomposeProduct(*product);
        if (const auto *conversion = dyn_cast<SCEVIntegralCastExpr>(value))
            return decomposeConversion(*conversion);
        return None;
    }

    Optional<Affine> decomposeSum(const SCEVAddExpr &sum)
    {
        Optional<Affine> result = decompose(sum.getOperand(0));
        for (const SCEV *operand : drop_begin(sum.operands())) {
            Optional<Affine> term = decompose(operand);
            if (!result || !term)
                return None;
            result->start = evolution.getAddExpr(result->start, term->start);
            for (size_t d = 0; d < loops.size(); d++)
                result->strides[d] = evolution.getAddExpr(result->strides[d], term->strides[d]);
        }
        return result;
    }

    Optional<Affine> decomposeProduct(const SCEVMulExpr &product)
    {
        const SCEV *factor = evolution.getOne(product.getType());
        const SCEV *varying = nullptr;
        for (const SCEV *operand : product.operands()) {
            if (isInvariant(operand))
                factor = evolution.getMulExpr(factor, operand);
            else if (std::exchange(varying, operand))
                return None;
        }
        Optional<Affine> result = varying ? decompose(varying) : None;
        if (!result)
            return None;
        return result->map([&](const SCEV *term) { return evolution.getMulExpr(term, factor); });
    }

    // A 32-bit index stays affine when it is widened only if it does not wrap, which is checked
    // when the kernel runs.
    Optional<Affine> decomposeConversion(const SCEVIntegralCastExpr &conversion)
    {
        Optional<Affine> narrow = decompose(conversion.getOperand());
        Type *type = conversion.getType();
        unsigned bits = evolution.getTypeSizeInBits(conversion.getOperand()->getType());
        if (!narrow)
            return None;
        if (isa<SCEVTruncateExpr>(conversion))
            return narrow->map(
                [&](const SCEV *term) { return evolution.getTruncateExpr(term, type); });
        if (type != word || bits > 32)
            return None;
        bool isSigned = isa<SCEVSignExtendExpr>(conversion);
        Affine wide =
            narrow->map([&](const SCEV *term) { return evolution.getSignExtendExpr(term, word); });
        if (!isSigned)
            wide.start = evolution.getZeroExtendExpr(narrow->start, word);
        const SCEV *least = wide.start;
        const SCEV *most = wide.start;
        for (size_t d = 0; d < loops.size(); d++) {
            if (wide.strides[d]->isZero())
                continue;
            if (!counts[d])
                return None;
            const SCEV *travel = evolution.getMulExpr(
                wide.strides[d], evolution.getMinusSCEV(counts[d], evolution.getOne(word)));
            least =
                evolution.getAddExpr(least, evolution.getSMinExpr(travel, evolution.getZero(word)));
            most =
                evolution.getAddExpr(most, evolution.getSMaxExpr(travel, evolution.getZero(word)));
        }
        access.conditions.emplace_back(
            evolution.getConstant(word, isSigned ? minIntN(bits) : 0, true), least);
        access.conditions.emplace_back(
            most, evolution.getConstant(word, isSigned ? maxIntN(bits) : maxUIntN(bits)));
        return wide;
    }

    Access &access;
    Loop &nest;
    Analyses &analyses;
    ScalarEvolution &evolution;
    Type *word;
    SmallVector<Loop *, IPV_MAX_DEPTH> loops; // innermost first
    SmallVector<const SCEV *, IPV_MAX_DEPTH> counts;
};

// A loop that repeats whole sweeps is better followed one sweep at a time.
bool repeatsSweep(const Access &access)
{
    return (access.flags & IPV_WRITE) && !access.strides.empty() && access.strides.back()->isZero();
}

Optional<Kernel> describeNest(Loop &nest, const Blocks &blocks, Analyses &analyses)
{
    if (!nest.isLoopSimplifyForm() || !nest.isSafeToClone() ||
        !blocks.count(nest.getLoopPreheader()))
        return None;
    Kernel kernel{&nest, nest.getLoopPreheader()->getTerminator(), {}};
    for (BasicBlock *block :
         make_filter_range(blocks, [&](BasicBlock *any) { return nest.contains(any); })) {
        for (Instruction &instruction : *block) {
            const auto *call = dyn_cast<CallBase>(&instruction);
            if (needsRuntimeCall(instruction) ||
                (call && classify(*call) != Callee::Inert && classify(*call) != Callee::Library))
                return None;
            for (Access &access : accessesOf(instruction)) {
                if (!Describer(access, nest, analyses).run())
                    return None;
                kernel.accesses.push_back(access);
            }
        }
    }
    // Small local tables are rewritten in each trip, and say nothing about sweeps.
    bool sweeps = any_of(kernel.accesses, [](const Access &access) {
        return repeatsSweep(access) && !isa<SCEVConstant>(access.counts.front());
    });
    bool onlyRepeats =
        any_of(kernel.accesses, repeatsSweep) && all_of(kernel.accesses, [](const Access &access) {
            return access.strides.empty() || access.strides.back()->isZero();
        });
    if (sweeps || onlyRepeats)
        return None;
    return kernel;
}

Kernel describeInstruction(Instruction &instruction, ScalarEvolution &evolution)
{
    Kernel kernel{nullptr, &instruction, {}};
    for (Access &access : accessesOf(instruction)) {
        access.base = instruction.getOperand(access.operand);
        access.offset = evolution.getZero(Type::getInt64Ty(instruction.getContext()));
        access.bytes = isa<MemIntrinsic>(instruction)
                           ? evolution.getUnknown(instruction.getOperand(2))
                           : bytesOf(instruction, evolution);
        kernel.accesses.push_back(access);
    }
    return kernel;
}

} // namespace

bool needsRuntimeCall(Instruction &instruction)
{
    auto *call = dyn_cast<CallBase>(&instruction);
    if (!call)
        return isa<AtomicRMWInst>(instruction) || isa<AtomicCmpXchgInst>(instruction);
    Callee kind = classify(*call);
    if (kind == Callee::Runtime || kind == Callee::Inert || isa<MemIntrinsic>(call))
        return false;
    if (call->doesNotReturn() || completesRequests(calleeName(*call)) ||
        calleeName(*call) == "MPI_Irecv" || !messagesOf(*call).empty())
        return true;
    return any_of(call->args(), [&](Use &argument) {
        return argument->getType()->isPointerTy() && mayBeVersioned(argument) &&
               (kind != Callee::Defined || call->isByValArgument(argument.getOperandNo()));
    });
}

std::vector<Kernel> findKernels(const Blocks &blocks, Analyses &analyses)
{
    std::vector<Kernel> kernels;
    SmallPtrSet<BasicBlock *, 32> described;
    for (BasicBlock *block : blocks) {
        if (described.count(block))
            continue;
        Loop *nest =
            analyses.loops.isLoopHeader(block) ? analyses.loops.getLoopFor(block) : nullptr;
        if (Optional<Kernel> kernel = nest ? describeNest(*nest, blocks, analyses) : None) {
            described.insert(nest->block_begin(), nest->block_end());
            kernels.push_back(*kernel);
            continue;
        }
        for (Instruction &instruction : *block)
            kernels.push_back(describeInstruction(instruction, analyses.evolution));
    }
    erase_if(kernels, [](const Kernel &kernel) { return kernel.accesses.empty(); });
    return kernels;
}

} // namespace ipv
