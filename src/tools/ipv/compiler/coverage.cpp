// Chooses each array's method, from its first update in an iteration and how much that covers.
//
// Sizes are compared by giving the variables in the pragma's section large sample values. That
// proves nothing, and need not: copying is always right, and the runtime checks every kernel of an
// array that is versioned in place.
#include "analyses.h"
#include "passes.h"

#include <llvm/ADT/Optional.h>
#include <llvm/Analysis/AliasAnalysis.h>

using namespace llvm;

namespace ipv
{
namespace
{

constexpr unsigned ADDRESS = 2, BYTES = 3, FLAGS = 4; // arguments of mpipmem_ipv_array

struct Span {
    int64_t from, to;
    int64_t bytes; // that it sets
};

struct Update {
    const Kernel *kernel;
    const Access *access;
    Optional<Span> span;
};

// Optimization wraps some uses of a variable in `freeze`.
Value *stripFreeze(Value *value)
{
    return isa<FreezeInst>(value) ? cast<FreezeInst>(value)->getOperand(0) : value;
}

// Two of these never overlap.
bool isWholeObject(const Value *base)
{
    return isa<GlobalVariable>(base) || isa<AllocaInst>(base) || isNoAliasCall(base);
}

void chooseCopy(Array &array, const std::string &reason)
{
    auto *call = cast<CallInst>(array.call);
    array.copyReason = reason;
    call->setArgOperand(FLAGS, ConstantInt::get(call->getArgOperand(FLAGS)->getType(), IPV_COPY));
}

class Coverage
{
  public:
    Coverage(Array &array, ScalarEvolution &evolution)
        : array(array), call(*cast<CallInst>(array.call)), evolution(evolution),
          address(evolution.getSCEV(call.getArgOperand(ADDRESS))),
          base(baseOf(call.getArgOperand(ADDRESS)))
    {
        size = sample(evolution.getSCEV(call.getArgOperand(BYTES)), true);
        first = sample(evolution.removePointerBase(address), true);
    }

    void decide(const std::vector<Kernel> &kernels, bool hasCallees)
    {
        std::vector<Update> updates = findUpdates(kernels);
        if (updates.empty()) {
            array.explanation =
                hasCallees ? "traced: it may be updated in a recursive or very large function"
                           : "traced: any update of it goes through other pointers";
            return;
        }
        const Update &update = updates.front();
        std::string location = locationOf(*update.access->instruction);
        if (update.access->flags & (IPV_UNBOUNDED | IPV_MAYBE)) {
            array.explanation =
                "traced: its first update, at " + location + ", is " +
                (update.access->flags & IPV_UNBOUNDED ? "indirect or irregular" : "conditional");
        } else if (!update.span) {
            array.explanation = "traced: how much its first update, at " + location +
                                ", covers is known only at run time";
        } else if (const Update *wider = findWider(updates)) {
            chooseCopy(array, "nonuniform updates: the one at " +
                                  locationOf(*wider->access->instruction) +
                                  " covers elements that the first, at " + location + ", does not");
        } else {
            array.explanation =
                "in place: its first update, at " + location + ", covers " +
                extentOf(*update.span) +
                (isReadLater(kernels, update) ? "; later reads use the working version" : "");
        }
    }

  private:
    // The value of an expression under the samples. Only the section may bring new variables.
    Optional<int64_t> sample(const SCEV *expression, bool isSection = false)
    {
        ValueToSCEVMapTy values;
        SCEVExprContains(expression, [&](const SCEV *part) {
            const auto *unknown = dyn_cast<SCEVUnknown>(part);
            if (!unknown || !unknown->getType()->isIntegerTy())
                return false;
            auto known = find_if(variables, [&](Value *other) {
                return alike(stripFreeze(other), stripFreeze(unknown->getValue()));
            });
            if (known == variables.end() && isSection)
                known = variables.insert(known, unknown->getValue());
            if (known != variables.end())
                values[unknown->getValue()] = evolution.getConstant(
                    unknown->getType(), 400 + 20 * (known - variables.begin()));
            return false;
        });
        const auto *constant =
            dyn_cast<SCEVConstant>(SCEVParameterRewriter::rewrite(expression, evolution, values));
        if (!constant)
            return None;
        return constant->getAPInt().getSExtValue();
    }

    Optional<Span> spanOf(const Kernel &kernel, const Access &access)
    {
        Instruction &instruction = *access.instruction;
        bool isBlock = !kernel.nest && isa<MemIntrinsic>(instruction);
        Optional<int64_t> bytes =
            sample(isBlock ? evolution.getSCEV(instruction.getOperand(2)) : access.bytes);
        Optional<int64_t> start =
            sample(kernel.nest ? access.offset
                               : evolution.removePointerBase(evolution.getSCEV(access.base)));
        if (!size || !first || !start || !bytes || (access.flags & IPV_UNBOUNDED))
            return None;
        Span span{*start - *first, *start - *first + *bytes, *bytes};
        for (size_t d = 0; d < access.strides.size(); d++) {
            Optional<int64_t> stride = sample(access.strides[d]);
            Optional<int64_t> count = sample(access.counts[d]);
            if (!stride || !count)
                return None;
            (*stride < 0 ? span.from : span.to) += *stride * (*count - 1);
            span.bytes *= *stride == 0 ? 1 : *count;
        }
        return span;
    }

    bool touches(const Access &access) const
    {
        return alike(baseOf(access.base), base);
    }

    // The writes that may matter: not those of ghost cells and the like.
    std::vector<Update> findUpdates(const std::vector<Kernel> &kernels)
    {
        std::vector<Update> updates;
        for (const Kernel &kernel : kernels) {
            for (const Access &access : kernel.accesses) {
                if (!(access.flags & IPV_WRITE) || !touches(access) ||
                    (!kernel.nest && !isa<MemIntrinsic>(access.instruction)))
                    continue;
                Optional<Span> span = spanOf(kernel, access);
                if (span && (span->to <= 0 || span->from >= *size || span->bytes < *size / 16))
                    continue;
                updates.push_back(
                    {&kernel, &access, span && span->to - span->from > *size / 2 ? span : None});
            }
        }
        return updates;
    }

    std::string extentOf(Span span) const
    {
        if (span.bytes >= *size)
            return "all of it";
        return span.bytes > *size / 2 ? "all but its edges" : "a regular part of it";
    }

    static const Update *findWider(const std::vector<Update> &updates)
    {
        Span span = *updates.front().span;
        for (const Update &later : updates)
            if (later.span && later.kernel != updates.front().kernel &&
                (later.span->from < span.from || later.span->to > span.to))
                return &later;
        return nullptr;
    }

    bool isReadLater(const std::vector<Kernel> &kernels, const Update &update) const
    {
        for (const Kernel &kernel : kernels)
            for (const Access &access : kernel.accesses)
                if (!(access.flags & IPV_WRITE) && touches(access) &&
                    (&kernel == update.kernel ? &access > update.access
                                              : &kernel > update.kernel) &&
                    locationOf(*access.instruction) != locationOf(*update.access->instruction))
                    return true;
        return false;
    }

    Array &array;
    CallInst &call;
    ScalarEvolution &evolution;
    const SCEV *address;
    Value *base;
    std::vector<Value *> variables;
    Optional<int64_t> size, first; // of the section, in bytes
};

} // namespace

void chooseMethods(MainLoop &loop, const std::vector<Kernel> &kernels, Analyses &analyses)
{
    for (Array &array : loop.arrays)
        if (array.call && array.copyReason.empty() && array.explanation.empty())
            Coverage(array, analyses.evolution).decide(kernels, !loop.callees.empty());
}

void copyAll(MainLoop &loop, const std::string &reason)
{
    for (Array &array : loop.arrays) {
        if (array.call && array.copyReason.empty()) {
            array.explanation.clear();
            chooseCopy(array, reason);
        }
    }
    auto *start = cast<CallInst>(loop.start);
    start->setArgOperand(1, ConstantInt::get(start->getArgOperand(1)->getType(), 0));
}

void dropUnrelated(const MainLoop &loop, std::vector<Kernel> &kernels)
{
    SmallPtrSet<const Value *, 8> objects;
    for (const Array &array : loop.arrays) {
        if (!array.call)
            return;
        objects.insert(baseOf(cast<CallInst>(array.call)->getArgOperand(ADDRESS)));
    }
    if (loop.versionsUnnamed || !all_of(objects, isWholeObject))
        return;
    for (Kernel &kernel : kernels)
        erase_if(kernel.accesses, [&](const Access &access) {
            const Value *base = baseOf(access.base);
            return isWholeObject(base) && !objects.count(base);
        });
    erase_if(kernels, [](const Kernel &kernel) { return kernel.accesses.empty(); });
}

} // namespace ipv
