// Finds the access paths that each pointer of a loop may point into.
#include "effects.h"

#include <llvm/IR/GetElementPtrTypeIterator.h>

#include <numeric>

using namespace llvm;

namespace ipv
{
namespace
{

constexpr int64_t ANY_OFFSET = INT64_MIN;

Address advance(Address address, const GEPOperator &step, const DataLayout &layout)
{
    for (auto index = gep_type_begin(step); index != gep_type_end(step); ++index) {
        auto *constant = dyn_cast<ConstantInt>(index.getOperand());
        Type *type = index.getIndexedType();
        StructType *structure = index.getStructTypeOrNull();
        auto size = int64_t(layout.getTypeAllocSize(type));
        if (!structure && constant) {
            address.offset += constant->getSExtValue() * size;
        } else if (!structure) {
            address = spread(address, size);
        } else {
            uint64_t member = cast<ConstantInt>(index.getOperand())->getZExtValue();
            address.offset += int64_t(layout.getStructLayout(structure)->getElementOffset(member));
            address.isMixed |= holdsPointers(structure);
            // Indices stay within an array member, unless it is last and may be longer than it
            // says.
            if (type->isArrayTy() && !address.stride && address.from == address.to &&
                (member + 1 < structure->getNumElements() || type->getArrayNumElements() > 1) &&
                !structureName(structure).startswith("union.") && !structure->isLiteral()) {
                address.from = address.offset;
                address.to = address.offset + size;
                address.isMixed = holdsPointers(type);
            }
        }
    }
    return address;
}

// The pointers within a type, with their places. An array's are all at one address, with a stride.
void listPointers(Address address, Type *type, const DataLayout &layout,
                  SmallVectorImpl<std::pair<Address, Type *>> &pointers)
{
    if (type->isPointerTy()) {
        pointers.emplace_back(address, type);
    } else if (type->isArrayTy() && holdsPointers(type)) {
        if (!address.stride) {
            address.from = address.offset;
            address.to = address.offset + int64_t(layout.getTypeAllocSize(type));
        }
        type = type->getArrayElementType();
        listPointers(spread(address, int64_t(layout.getTypeAllocSize(type))), type, layout,
                     pointers);
    } else if (auto *structure = dyn_cast<StructType>(type); structure && type->isSized()) {
        for (unsigned i = 0; i < structure->getNumElements(); i++) {
            Address member = address;
            member.offset += int64_t(layout.getStructLayout(structure)->getElementOffset(i));
            listPointers(member, structure->getElementType(i), layout, pointers);
        }
    }
}

std::string keyOf(Type *type)
{
    if (type->isPointerTy())
        return keyOf(type->getPointerElementType()) + "*";
    return type->isStructTy() ? structureName(type).str() : std::to_string(type->getTypeID());
}

} // namespace

Address spread(Address address, int64_t stride)
{
    address.stride = std::gcd(address.stride, stride);
    return address;
}

Paths::Paths(const FlatLoop &loop) : loop(loop), layout(loop.function->getParent()->getDataLayout())
{
    std::vector<Instruction *> instructions = loop.instructions();
    erase_if(instructions, [](Instruction *any) { return isa<DbgInfoIntrinsic>(any); });
    do {
        hasChanged = false;
        for (Instruction *instruction : instructions) {
            if (auto *write = dyn_cast<StoreInst>(instruction)) {
                if (holdsPointers(write->getValueOperand()->getType()))
                    store(addressesOf(write->getPointerOperand()), write->getValueOperand());
            } else if (isa<ReturnInst>(instruction) && instruction->getNumOperands() == 1) {
                Addresses result = addressesOf(instruction->getOperand(0));
                join(values[instruction->getFunction()], result);
            } else if (auto *call = dyn_cast<CallBase>(instruction)) {
                passArguments(*call);
            }
            if (holdsPointers(instruction->getType()) || isa<PtrToIntInst>(instruction)) {
                Addresses result = evaluate(instruction);
                join(values[instruction], result);
            }
        }
    } while (hasChanged);
}

// Two addresses in one path become one, with a stride that leads from either to the other.
void Paths::join(Addresses &into, const Addresses &more)
{
    for (const Address &address : more) {
        auto *known = find_if(into, [&](const Address &any) { return any.path == address.path; });
        if (known == into.end()) {
            into.push_back(address);
            hasChanged = true;
            continue;
        }
        Address joined = spread(spread(*known, address.stride), address.offset - known->offset);
        joined.isMixed |= address.isMixed;
        if (joined.from != address.from || joined.to != address.to) {
            joined.isMixed |= joined.from != joined.to || address.from != address.to;
            joined.from = joined.to = 0;
        }
        hasChanged |= joined.key() != known->key() || joined.isMixed != known->isMixed;
        *known = joined;
    }
}

unsigned Paths::pathFor(Value *value, bool isLocal)
{
    auto [known, isNew] = roots.try_emplace(value, all.size());
    if (isNew) {
        all.emplace_back();
        all.back().isLocal = isLocal;
        all.back().root = isLocal ? nullptr : value;
        if (!isLocal)
            all.back().name = nameOfRoot(loop.real(value));
    }
    return known->second;
}

Addresses Paths::addressesOf(Value *pointer)
{
    if (loop.contains(pointer))
        return values.lookup(pointer);
    if (isa<GEPOperator>(pointer) && isa<Constant>(pointer))
        return evaluate(pointer);
    Type *type = pointer->getType();
    if (!type->isPointerTy() ||
        (isa<Constant>(pointer) && !isa<GlobalValue>(pointer->stripPointerCasts())))
        return isa<BitCastOperator>(pointer) && type->isPointerTy() ? evaluate(pointer)
                                                                    : Addresses{};
    Addresses addresses;
    if (isa<BitCastOperator>(pointer))
        addresses = evaluate(pointer);
    else if (isa<AllocaInst>(pointer) || loop.real(pointer))
        addresses.push_back({pathFor(pointer, !loop.real(pointer))});
    for (Address &address : addresses)
        address.isMixed |= holdsPointers(type->getPointerElementType());
    return addresses;
}

Addresses Paths::evaluate(Value *pointer)
{
    bool hadChanged = hasChanged;
    Addresses result;
    if (auto *step = dyn_cast<GEPOperator>(pointer)) {
        for (const Address &address : addressesOf(step->getPointerOperand()))
            result.push_back(advance(address, *step, layout));
    } else if (isa<AllocaInst>(pointer)) {
        result.push_back({pathFor(pointer, true)});
    } else if (auto *read = dyn_cast<LoadInst>(pointer)) {
        for (const Address &address : addressesOf(read->getPointerOperand())) {
            SmallVector<std::pair<Address, Type *>, 2> pointers;
            listPointers(address, read->getType(), layout, pointers);
            for (auto [link, type] : pointers)
                join(result, load(link, type, read));
        }
    } else if (auto *call = dyn_cast<CallBase>(pointer)) {
        result = evaluateCall(*call);
    } else if (isa<IntToPtrInst>(pointer)) { // arithmetic on an address, as for alignment
        SetVector<Value *> terms;
        terms.insert(cast<User>(pointer)->getOperand(0));
        for (size_t i = 0; i < terms.size(); i++) {
            if (isa<PtrToIntOperator>(terms[i]))
                for (const Address &address : addressesOf(cast<User>(terms[i])->getOperand(0)))
                    join(result, {spread(address, 1)});
            else if (isa<BinaryOperator>(terms[i]) || isa<PHINode>(terms[i]))
                terms.insert(cast<User>(terms[i])->value_op_begin(),
                             cast<User>(terms[i])->value_op_end());
        }
    } else if (!isa<LandingPadInst>(pointer)) {
        for (Value *operand : cast<User>(pointer)->operands())
            if (holdsPointers(operand->getType()))
                join(result, addressesOf(operand));
    }
    hasChanged = hadChanged; // `result` was only being gathered
    return result;
}

// A library function returns new memory, or some that it was given.
Addresses Paths::evaluateCall(CallBase &call)
{
    Addresses result;
    for (Function *target : targetsOf(call))
        join(result, values.lookup(target));
    if (!isExternal(call))
        return result;
    if (isOutput(call))
        return call.arg_empty() || call.getType() != call.getArgOperand(0)->getType()
                   ? result
                   : addressesOf(call.getArgOperand(0));
    join(result, {{pathFor(&call, true)}});
    for (Value *argument : call.args()) {
        if (!argument->getType()->isPointerTy() || allocates(calleeName(call)))
            continue;
        Type *type = argument->getType()->getPointerElementType();
        for (const Address &address : addressesOf(argument)) {
            bool isSame = argument->getType() == call.getType() && type->isStructTy();
            join(result, {isSame ? address : spread(address, 1)});
            join(result, reachable(address, type, &call));
        }
    }
    return result;
}

// A pointer like one on the way here leads back there, so that lists and trees are cycles.
Address Paths::follow(Address link, Type *type, Value *origin)
{
    if (link.stride && link.from == link.to)
        link.offset = (link.offset % link.stride + link.stride) % link.stride;
    if (!link.stride)
        link.from = link.to = 0;
    auto [known, isNew] = targets.try_emplace(link.key(), link.path);
    unsigned &target = known->second;
    Type *pointee = type->getPointerElementType();
    if (isNew) {
        auto isAlike = [&](const Path &path) {
            return (path.origin == origin && isa<LoadInst>(origin)) ||
                   (path.type == type && pointee->isStructTy());
        };
        while (!all[target].root && !isAlike(all[target]))
            target = all[target].links[0].path;
        if (all[target].root) {
            target = all.size();
            all.push_back(
                {nameOfMember(all[link.path].name, link, true), nullptr, false, {}, type, origin});
        }
        all[target].links.push_back(link);
    }
    Address address{target};
    address.isMixed = holdsPointers(pointee);
    return address;
}

Addresses Paths::load(Address address, Type *type, Value *origin)
{
    bool hadChanged = hasChanged;
    Addresses result;
    std::vector<Address> sources{address};
    for (size_t i = 0; i < sources.size(); i++) {
        Address source = sources[i];
        // Calls through a pointer mix up the types of their `void *` arguments.
        if (!all[source.path].isLocal && !holdsNumber(all[source.path].name, source)) {
            join(result, {follow(source, type, origin)});
            join(result, escaped[keyOf(type)]);
        }
        for (const auto &[offset, pointers] : stored[source.path])
            if (source.stride || offset == ANY_OFFSET || offset == source.offset)
                join(result, pointers);
        for (const auto &[to, start] : copies[source.path]) {
            Address from = spread(spread(start, source.stride), to.stride);
            from.offset += source.offset - to.offset;
            auto isSame = [&](const Address &other) { return other.path == from.path; };
            if (count_if(sources, isSame) > 2) // copies go round in a circle
                from = {from.path, 0, sizeof(void *)};
            if (none_of(sources, [&](const Address &other) { return other.key() == from.key(); }))
                sources.push_back(from);
        }
    }
    hasChanged = hadChanged;
    return result;
}

Addresses Paths::reachable(Address address, Type *type, Value *origin)
{
    Addresses result;
    std::vector<std::pair<Address, Type *>> work{{address, type}};
    while (!work.empty()) {
        SmallVector<std::pair<Address, Type *>, 4> pointers;
        listPointers(work.back().first, work.back().second, layout, pointers);
        work.pop_back();
        for (auto [link, pointer] : pointers) {
            Type *pointee = pointer->getPointerElementType();
            if (!pointee->isSized() || structureName(pointee) == "struct._IO_FILE")
                continue;
            for (Address target : load(link, pointer, origin)) {
                if (any_of(result, [&](const Address &known) { return known.path == target.path; }))
                    continue;
                result.push_back(spread(target, int64_t(layout.getTypeAllocSize(pointee))));
                work.emplace_back(result.back(), pointee);
            }
        }
    }
    return result;
}

// Memory that outlives the iteration may be read back by another path, which is an alias.
void Paths::store(const Addresses &slots, Value *value)
{
    Addresses pointers = addressesOf(value);
    bool isOne = value->getType()->isPointerTy();
    for (const Address &slot : slots) {
        join(stored[slot.path][slot.stride || !isOne ? ANY_OFFSET : slot.offset], pointers);
        if (!all[slot.path].isLocal)
            join(escaped[keyOf(value->getType())], pointers);
    }
}

void Paths::passArguments(CallBase &call)
{
    if (auto *copy = dyn_cast<MemTransferInst>(&call)) {
        bool isOne = isa<ConstantInt>(copy->getLength());
        for (Address to : addressesOf(copy->getRawDest())) {
            for (const Address &from : addressesOf(copy->getRawSource())) {
                to = isOne ? to : spread(to, sizeof(void *));
                auto isKnown = [&](const std::pair<Address, Address> &known) {
                    return known.first.key() == to.key() && known.second.key() == from.key();
                };
                if (none_of(copies[to.path], isKnown)) {
                    copies[to.path].emplace_back(to, from);
                    hasChanged = true;
                }
            }
        }
        return;
    }
    for (Function *target : targetsOf(call)) {
        // A callback, as of qsort, gets any part of anything that the library has been given.
        bool isCallback = calledFunction(call) && target != calledFunction(call);
        for (Argument &parameter : target->args()) {
            for (Use &argument : call.args()) {
                if (!isCallback && argument.getOperandNo() != parameter.getArgNo())
                    continue;
                for (const Address &address : addressesOf(argument))
                    if (!isCallback || !isa_and_nonnull<Function>(all[address.path].root))
                        join(values[&parameter], {isCallback ? spread(address, 1) : address});
            }
        }
    }
    if (isOneOf(calleeName(call), "posix_memalign MPI_Alloc_mem"))
        for (const Address &slot :
             addressesOf(call.getArgOperand(calleeName(call)[0] == 'p' ? 0 : 2)))
            join(stored[slot.path][ANY_OFFSET], {{pathFor(&call, true)}});
}

} // namespace ipv
