// Names values and memory as the source does, from the debug information.
#include "effects.h"

#include <llvm/IR/DebugInfo.h>

using namespace llvm;

namespace ipv
{
namespace
{

DIType *withoutQualifiers(DIType *type)
{
    auto *derived = dyn_cast_or_null<DIDerivedType>(type);
    bool isPointer = derived && (derived->getTag() == dwarf::DW_TAG_pointer_type ||
                                 derived->getTag() == dwarf::DW_TAG_reference_type);
    return derived && !isPointer ? withoutQualifiers(derived->getBaseType()) : type;
}

DIType *pointeeOf(DIType *type)
{
    auto *pointer = dyn_cast_or_null<DIDerivedType>(withoutQualifiers(type));
    return pointer ? pointer->getBaseType() : nullptr;
}

// The first in the source, and not a parameter of an inlined function.
DIVariable *variableOf(Value *value)
{
    if (auto *global = dyn_cast<GlobalVariable>(value)) {
        SmallVector<DIGlobalVariableExpression *, 1> records;
        global->getDebugInfo(records);
        return records.empty() ? nullptr : records[0]->getVariable();
    }
    if (isa<Constant>(value))
        return nullptr;
    SmallVector<DbgVariableIntrinsic *, 4> records;
    findDbgUsers(records, value);
    for (User *user : value->users())
        if (isa<BitCastInst>(user) && records.empty())
            findDbgUsers(records, user);
    auto rank = [](const DbgVariableIntrinsic *record) {
        return std::make_tuple(!isa<DbgDeclareInst>(record),
                               record->getDebugLoc().getInlinedAt() != nullptr,
                               record->getVariable()->getLine(), record->getVariable()->getName());
    };
    auto *first = std::min_element(records.begin(), records.end(),
                                   [&](auto *a, auto *b) { return rank(a) < rank(b); });
    return records.empty() ? nullptr : (*first)->getVariable();
}

DIDerivedType *memberAt(const DICompositeType &structure, uint64_t bit)
{
    for (DINode *node : structure.getElements()) {
        auto *member = dyn_cast<DIDerivedType>(node);
        DIType *type = member ? withoutQualifiers(member->getBaseType()) : nullptr;
        auto *inner = dyn_cast_or_null<DICompositeType>(type);
        if (!type || member->isStaticMember() || bit < member->getOffsetInBits())
            continue;
        uint64_t inside = bit - member->getOffsetInBits();
        if (member->getTag() == dwarf::DW_TAG_inheritance
                ? inner && memberAt(*inner, inside)
                : member->getTag() == dwarf::DW_TAG_member && inside < member->getSizeInBits())
            return member;
    }
    return nullptr;
}

int64_t wrap(int64_t offset, const DIType *type)
{
    auto size = int64_t(type ? type->getSizeInBits() / 8 : 0);
    return size > 0 ? (offset % size + size) % size : 0;
}

} // namespace

std::string nameOfValue(Value *value)
{
    if (const DIVariable *variable = variableOf(value))
        return variable->getName().str();
    if (isa<GlobalValue>(value))
        return cast<GlobalValue>(value)->hasPrivateLinkage()
                   ? "a constant"
                   : withoutNumber(value->getName()).str();
    auto *instruction = dyn_cast<Instruction>(value);
    if (instruction &&
        (isa<LoadInst>(value) || isa<CastInst>(value) || isa<GetElementPtrInst>(value)))
        return nameOfValue(instruction->getOperand(0)->stripInBoundsOffsets());
    return "a value";
}

Name nameOfRoot(Value *root)
{
    const DIVariable *variable = variableOf(root);
    DIType *type = variable ? variable->getType() : nullptr;
    if (isa<GlobalValue>(root) || isa<AllocaInst>(root))
        return {nameOfValue(root), type, false};
    auto *reference = dyn_cast_or_null<DIDerivedType>(withoutQualifiers(type));
    return {nameOfValue(root), pointeeOf(type),
            !reference || reference->getTag() != dwarf::DW_TAG_reference_type};
}

bool holdsNumber(const Name &path, const Address &address)
{
    auto *structure = dyn_cast_or_null<DICompositeType>(withoutQualifiers(path.type));
    auto offset = uint64_t(address.offset);
    DIDerivedType *member =
        structure && structure->getTag() == dwarf::DW_TAG_structure_type && !address.stride
            ? memberAt(*structure, 8 * offset)
            : nullptr;
    auto *number =
        member ? dyn_cast_or_null<DIBasicType>(withoutQualifiers(member->getBaseType())) : nullptr;
    return number &&
           (number->getEncoding() == dwarf::DW_ATE_float || number->getSizeInBits() == 32);
}

Name nameOfMember(const Name &path, const Address &address, bool follows)
{
    std::string text = path.text;
    DIType *type = withoutQualifiers(path.type);
    int64_t offset = wrap(address.offset, type);
    bool isElement = offset != address.offset || (address.stride && address.from == address.to);
    // What comes before the next member's name.
    std::string indices =
        path.isPointer && (isElement || !isa_and_nonnull<DICompositeType>(type)) ? "[]" : "";
    bool isArrow = path.isPointer && indices.empty();
    while (auto *composite = dyn_cast_or_null<DICompositeType>(type)) {
        if (composite->getTag() == dwarf::DW_TAG_array_type) {
            type = withoutQualifiers(composite->getBaseType());
            offset = wrap(offset, type);
            indices += "[]";
            continue;
        }
        DIDerivedType *member = memberAt(*composite, offset * 8);
        if (!member)
            break;
        StringRef name = member->getName();
        if (!name.empty() && !name.startswith("_M_")) { // the insides of a std::vector go unnamed
            text += indices + (isArrow && indices.empty() ? "->" : ".") + name.str();
            indices.clear();
            isArrow = false;
        }
        offset -= int64_t(member->getOffsetInBits() / 8);
        type = withoutQualifiers(member->getBaseType());
    }
    // A structure may be the first part of a larger one, of which nothing is known.
    bool isBeyond = address.offset != wrap(address.offset, withoutQualifiers(path.type)) &&
                    (!address.stride || address.from < address.to);
    if (isBeyond && (follows ? !isa_and_nonnull<DIDerivedType>(type) : text != path.text))
        return {path.text + "+" + std::to_string(address.offset), nullptr, follows};
    return follows ? Name{text + indices, pointeeOf(type), true} : Name{text, type, false};
}

} // namespace ipv
