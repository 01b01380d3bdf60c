// Follows clock readings through the whole program, into its timers.
//
// What is taken for a time is not checked when a run resumes, so this errs towards too little: a
// time stays one only through sums, differences and scaling by constants.
#include "passes.h"

#include <llvm/IR/InstIterator.h>

using namespace llvm;

namespace ipv
{
namespace
{

constexpr const char *RETURN_TIME =
    "MPI_Wtime PMPI_Wtime omp_get_wtime clock time times llvm.x86.rdtsc llvm.readcyclecounter";
constexpr const char *STORE_TIME = "gettimeofday clock_gettime getrusage time times";
constexpr const char *TIME_TYPES = "struct.timeval struct.timespec struct.rusage struct.tms";
constexpr int64_t ANY_OFFSET = -1;

// A member of all structures of one type, or else an offset from a variable or a parameter.
using Location = std::pair<const void *, int64_t>;

StructType *structureOf(const Value *address)
{
    const auto *step = dyn_cast<GEPOperator>(address);
    if (!step || step->getNumIndices() < 2)
        return nullptr;
    SmallVector<Value *, 4> indices(step->idx_begin(), step->idx_end() - 1);
    auto *type = dyn_cast_or_null<StructType>(
        GetElementPtrInst::getIndexedType(step->getSourceElementType(), indices));
    return type && type->hasName() && !type->getName().contains("std::") ? type : nullptr;
}

class Propagation
{
  public:
    Propagation(Module &module, DenseSet<const Value *> &times)
        : layout(module.getDataLayout()), times(times)
    {
        for (size_t before = SIZE_MAX; before != times.size() + locations.size();) {
            before = times.size() + locations.size();
            for (Function &function : module) {
                for (Argument &parameter : function.args())
                    if (isAlwaysGivenTime(parameter))
                        times.insert(&parameter);
                for (Instruction &instruction : instructions(function))
                    if (!isa<DbgInfoIntrinsic>(instruction))
                        visit(instruction);
            }
        }
    }

    SetVector<Instruction *> stores;

  private:
    Location locationOf(const Value *address) const
    {
        if (StructType *structure = structureOf(address)) {
            const auto *step = cast<GEPOperator>(address);
            return {structure, cast<ConstantInt>(*(step->idx_end() - 1))->getSExtValue()};
        }
        APInt offset(64, 0);
        const Value *base = address->stripAndAccumulateConstantOffsets(layout, offset, true);
        const Value *object = baseOf(const_cast<Value *>(address));
        return {object, base == object ? offset.getSExtValue() : ANY_OFFSET};
    }

    bool holdsTime(const Value *address) const
    {
        StructType *structure = structureOf(address);
        Location location = locationOf(address);
        return (structure && isOneOf(structureName(structure), TIME_TYPES)) ||
               locations.count(location) || locations.count({location.first, ANY_OFFSET});
    }

    bool isAlwaysGivenTime(const Argument &parameter) const
    {
        bool isEver = false;
        for (const User *user : parameter.getParent()->users()) {
            const auto *call = dyn_cast<CallBase>(user);
            if (!call || call->getCalledFunction() != parameter.getParent())
                return false;
            const Value *given = call->getArgOperand(parameter.getArgNo());
            if (!times.count(given) && !isa<Constant>(given))
                return false;
            isEver |= times.count(given) > 0;
        }
        return isEver;
    }

    bool returnsTime(const CallBase &call) const
    {
        StringRef name = calleeName(call);
        if (name.contains("St6chrono"))
            return name.endswith("3nowEv") || any_of(call.args(), [&](const Value *argument) {
                       return argument->getType()->isPointerTy() ? holdsTime(argument)
                                                                 : times.count(argument) > 0;
                   });
        if (name.startswith("llvm.fmuladd"))
            return times.count(call.getArgOperand(2)) > 0;
        return times.count(calledFunction(call)) || isOneOf(name, RETURN_TIME);
    }

    bool isTime(const Instruction &instruction) const
    {
        auto isKnown = [&](const Value *value) { return times.count(value) > 0; };
        auto isNeutral = [&](const Value *value) {
            return isKnown(value) || isa<Constant>(value) || isa<PHINode>(value) ||
                   value->getType()->isIntegerTy(1);
        };
        switch (instruction.getOpcode()) {
        case Instruction::Load:
            return holdsTime(instruction.getOperand(0));
        case Instruction::Call:
        case Instruction::Invoke:
            return returnsTime(cast<CallBase>(instruction));
        case Instruction::Add:
        case Instruction::FAdd:
        case Instruction::Sub:
        case Instruction::FSub:
        case Instruction::FNeg:
            return any_of(instruction.operands(), isKnown);
        case Instruction::Mul:
        case Instruction::FMul:
        case Instruction::SDiv:
        case Instruction::UDiv:
        case Instruction::FDiv:
            return any_of(instruction.operands(), isKnown) &&
                   any_of(instruction.operands(),
                          [](const Value *any) { return isa<Constant>(any); });
        case Instruction::PHI:
        case Instruction::Select:
            return any_of(instruction.operands(), isKnown) &&
                   all_of(instruction.operands(), isNeutral);
        default:
            return isa<CastInst>(instruction) && isKnown(instruction.getOperand(0));
        }
    }

    void visitCall(CallBase &call)
    {
        const Function *callee = calledFunction(call);
        auto *copy = dyn_cast<MemTransferInst>(&call);
        if (copy) {
            Value *source = copy->getSource();
            if (isa<ConstantInt>(copy->getLength()) &&
                isOneOf(structureName(source->getType()->getPointerElementType()), TIME_TYPES))
                stores.insert(copy);
        } else if (callee && callee->isDeclaration()) {
            if (isOneOf(callee->getName(), STORE_TIME) && isa<CallInst>(call))
                stores.insert(&call);
        } else if (callee) { // as in wtime(&now)
            for (const Argument &parameter : callee->args())
                if (parameter.getArgNo() < call.arg_size() && locations.count({&parameter, 0}))
                    locations.insert(locationOf(call.getArgOperand(parameter.getArgNo())));
        }
    }

    void visit(Instruction &instruction)
    {
        Type *type = instruction.getType();
        if (auto *call = dyn_cast<CallBase>(&instruction))
            visitCall(*call);
        if (isa<StoreInst>(instruction) && times.count(instruction.getOperand(0))) {
            locations.insert(locationOf(instruction.getOperand(1)));
            stores.insert(&instruction);
        } else if (isa<ReturnInst>(instruction) && instruction.getNumOperands() == 1) {
            if (times.count(instruction.getOperand(0)) &&
                !instruction.getFunction()->getName().contains("St6chrono"))
                times.insert(instruction.getFunction());
        } else if ((type->isIntegerTy() || type->isFloatingPointTy()) &&
                   !times.count(&instruction) && isTime(instruction)) {
            times.insert(&instruction);
        }
    }

    const DataLayout &layout;
    DenseSet<const Value *> &times; // and the functions that return one
    DenseSet<Location> locations;
};

} // namespace

Clocks::Clocks(Module &module)
{
    for (Instruction *store : Propagation(module, times).stores)
        stores.emplace_back(store);
}

bool Clocks::isTime(const Value *value) const
{
    return times.count(value) > 0;
}

void Clocks::instrument() const
{
    for (Value *value : stores) {
        auto *store = cast<Instruction>(value);
        const DataLayout &layout = store->getModule()->getDataLayout();
        IRBuilder<> builder(store->getNextNode());
        auto *address = find_if(store->operands(), [](const Value *operand) {
            return operand->getType()->isPointerTy();
        });
        Type *type = (*address)->getType()->getPointerElementType();
        if (auto *copy = dyn_cast<MemTransferInst>(store))
            callRuntime(builder, "clock", nullptr, {*address, copy->getLength()});
        else if (!isa<ConstantPointerNull>(*address) && type->isSized())
            callRuntime(builder, "clock", nullptr,
                        {*address, builder.getInt64(layout.getTypeStoreSize(type))});
    }
}

} // namespace ipv
