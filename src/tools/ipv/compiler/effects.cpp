// Lists what each instruction of a loop may read and write.
#include "effects.h"

using namespace llvm;

namespace ipv
{
namespace
{

// Each of their pointers is to one value, and not to an array.
constexpr const char *TAKE_ONE_VALUE =
    "rand_r frexp frexpf modf sincos sincosf time gettimeofday clock_gettime getrusage nanosleep "
    "stat fstat posix_memalign MPI_Alloc_mem MPI_Comm_rank MPI_Comm_size MPI_Get_count MPI_Wait "
    "MPI_Test MPI_Type_size";

// Of the C or the MPI library. Their insides are not the program's to save.
bool isHandle(Type *type)
{
    StringRef name = structureName(type->isPointerTy() ? type->getPointerElementType() : type);
    return name == "struct._IO_FILE" || name == "struct.MPI_Status" ||
           name.startswith("struct.ompi_") || type->isFunctionTy();
}

bool frees(StringRef name)
{
    return isOneOf(name, "free MPI_Free_mem") || name.startswith("_Zdl") || name.startswith("_Zda");
}

// The type that a pointer had before it became a void *.
Type *pointeeOf(Value *pointer)
{
    while (isa<BitCastOperator>(pointer) &&
           pointer->getType()->getPointerElementType()->isIntegerTy(8))
        pointer = cast<Operator>(pointer)->getOperand(0);
    return pointer->getType()->getPointerElementType();
}

bool overlap(const Effect &a, const Effect &b)
{
    auto rangeOf = [](const Effect &effect) -> std::pair<int64_t, int64_t> {
        const Address &at = effect.address;
        if (!at.stride)
            return {at.offset, at.offset + effect.bytes};
        return at.from < at.to ? std::pair(at.from, at.to) : std::pair(INT64_MIN, INT64_MAX);
    };
    return rangeOf(a).first < rangeOf(b).second && rangeOf(b).first < rangeOf(a).second;
}

} // namespace

bool isExternal(const CallBase &call)
{
    Callee kind = classify(call);
    if (call.isIndirectCall())
        return targetsOf(call).empty();
    return kind != Callee::Defined && kind != Callee::Runtime && !callsOpenMp(call);
}

Effects::Effects(const FlatLoop &loop, Paths &paths)
    : paths(paths), layout(loop.function->getParent()->getDataLayout())
{
    for (Instruction *instruction : loop.instructions()) {
        size_t first = all.size();
        if (auto *load = dyn_cast<LoadInst>(instruction))
            addAccess(*load, load->getPointerOperand(), load->getType(), IPV_READS);
        else if (auto *store = dyn_cast<StoreInst>(instruction))
            addAccess(*store, store->getPointerOperand(), store->getValueOperand()->getType(),
                      IPV_WRITES);
        else if (isa<AtomicRMWInst>(instruction) || isa<AtomicCmpXchgInst>(instruction))
            addAccess(*instruction, instruction->getOperand(0),
                      instruction->getOperand(1)->getType(), IPV_READS | IPV_WRITES);
        else if (auto *call = dyn_cast<CallBase>(instruction))
            addCall(*call);
        if (all.size() > first)
            spans[instruction] = {first, all.size() - first};
    }
}

ArrayRef<Effect> Effects::of(Instruction *instruction) const
{
    auto [first, count] = spans.lookup(instruction);
    return makeArrayRef(all).slice(first, count);
}

bool Effects::isInvariant(LoadInst &load) const
{
    return load.isSimple() && !of(&load).empty() && all_of(of(&load), [&](const Effect &read) {
               auto written = writes.find(read.address.path);
               return !paths.all[read.address.path].isLocal &&
                      (written == writes.end() ||
                       none_of(written->second,
                               [&](const Effect &write) { return overlap(read, write); }));
           });
}

void Effects::add(Instruction &instruction, Address address, int64_t bytes, int64_t flags)
{
    if (!address.stride)
        address.from = address.to = 0;
    else if (address.from == address.to)
        address.offset = (address.offset % address.stride + address.stride) % address.stride;
    if (address.isMixed && (address.stride || isa<CallBase>(instruction)))
        flags |= IPV_MIXED;
    Effect effect{address, bytes, flags, &instruction};
    all.push_back(effect);
    std::vector<Effect> &known = writes[address.path];
    if ((flags & IPV_WRITES) && none_of(known, [&](const Effect &other) {
            return other.address.key() == address.key() && other.bytes == bytes;
        }))
        known.push_back(effect);
}

// A pointer that is read is followed, and not hashed. summary.cpp adds that.
void Effects::addAccess(Instruction &instruction, Value *pointer, Type *type, int64_t flags)
{
    // No request is pending between iterations, so Open MPI's pointers to them are all null ones.
    if (type->isPointerTy() &&
        structureName(type->getPointerElementType()) == "struct.ompi_request_t")
        return;
    if (type->isPointerTy())
        flags = flags & IPV_WRITES ? IPV_WRITES | IPV_POINTERS : IPV_FOLLOWS;
    for (const Address &address : paths.addressesOf(pointer))
        add(instruction, address, int64_t(layout.getTypeStoreSize(type)), flags);
}

void Effects::addArgument(CallBase &call, unsigned number)
{
    Value *pointer = call.getArgOperand(number);
    Type *type = pointeeOf(pointer);
    StringRef name = calleeName(call);
    if (isHandle(type))
        return;
    int64_t flags = IPV_READS | IPV_WRITES;
    if (call.onlyReadsMemory() || call.onlyReadsMemory(number) || name.startswith("_ZNK"))
        flags = IPV_READS;
    auto size = int64_t(type->isSized() ? layout.getTypeAllocSize(type).getFixedSize() : 0);
    int64_t bytes =
        isOneOf(name, TAKE_ONE_VALUE) || (name.startswith("_Z") && type->isStructTy()) ? size : 0;
    for (Message message : messagesOf(call)) {
        if (message.buffer != number)
            continue;
        if (message.use != IPV_UPDATES)
            flags = message.use == IPV_SENDS ? IPV_READS : IPV_WRITES;
        auto *count = dyn_cast<ConstantInt>(call.getArgOperand(message.count));
        // Only a reduction's datatype is sure to fit its variable.
        if (count && count->isOne() && !type->isIntegerTy(8) && name.endswith("educe") &&
            isa<Constant>(call.getArgOperand(message.type)))
            bytes = size;
    }
    // With MPI_IN_PLACE, which is a constant, the receive buffer is an input too.
    if (number == (name.endswith("educe") ? 1 : 3) &&
        isOneOf(name, "MPI_Allreduce MPI_Allgather MPI_Alltoall") &&
        !paths.addressesOf(call.getArgOperand(0)).empty())
        flags = IPV_WRITES;
    if (name == "MPI_Alltoall" && number == 0)
        flags = IPV_READS;
    if (auto *block = dyn_cast<MemIntrinsic>(&call)) {
        auto *length = dyn_cast<ConstantInt>(block->getLength());
        flags = number == 0 ? IPV_WRITES : IPV_READS;
        bytes = length ? length->getSExtValue() : 0;
    }
    bool followsPointers = classify(call) == Callee::Opaque && !name.startswith("MPI_");
    for (Address address : paths.addressesOf(pointer)) {
        address.isMixed |= holdsPointers(type);
        add(call, bytes ? address : spread(address, 1), bytes ? bytes : 1, flags);
        if (followsPointers)
            for (const Address &further : paths.reachable(address, type, &call))
                add(call, spread(further, 1), 1, flags);
    }
}

void Effects::addCall(CallBase &call)
{
    StringRef name = calleeName(call);
    if (call.isIndirectCall())
        for (const Address &address : paths.addressesOf(call.getCalledOperand()))
            add(call, {address.path}, 0, IPV_CALLS);
    if (isOutput(call)) {
        for (Value *argument : call.args())
            if (argument->getType()->isPointerTy() &&
                isOstream(argument->getType()->getPointerElementType()))
                for (const Address &address : paths.addressesOf(argument))
                    add(call, address, 0, IPV_PRINTS);
        return;
    }
    if (classify(call) == Callee::Inert || frees(name) || name.startswith("__cxa_") ||
        name.startswith("llvm.va_"))
        return;
    // What a function with variable arguments does to the further ones cannot be followed.
    unsigned first = isExternal(call) ? 0 : call.getFunctionType()->getNumParams();
    for (unsigned i = first; i < call.arg_size() && !callsOpenMp(call); i++)
        if (call.getArgOperand(i)->getType()->isPointerTy())
            addArgument(call, i);
}

} // namespace ipv
