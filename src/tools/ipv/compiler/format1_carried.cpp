// What a state of format 1 holds besides the named arrays. This decides the order of its bytes, so
// it must go on finding exactly what it finds now. See runtime/format1.c.
#include "passes.h"

using namespace llvm;

namespace ipv
{
namespace
{

constexpr uint64_t SMALL = 4096; // a variable of up to this many bytes is saved with the scalars

class Finder
{
  public:
    explicit Finder(Format1 &format) : format(format), loop(format.loop), builder(format.builder)
    {
        for (const PragmaItem &item : loop.items())
            named.push_back(baseOf(item.address));
    }

    void run()
    {
        for (Instruction *instruction : loop.instructions())
            noteAccesses(*instruction);
        addUnnamedArrays();
    }

  private:
    // What the loop does to an array that the pragma does not name.
    struct Unnamed {
        Value *base;
        bool isCarried;
        Instruction *write;
    };

    // Computes an address before the loop, or returns null if it can change from one iteration to
    // the next. Pointers on the way are read with care, since the loop may never follow them.
    Value *hoist(Value *value, bool &isGuess)
    {
        auto *instruction = dyn_cast<Instruction>(value);
        if (auto *argument = dyn_cast<Argument>(value))
            return argument->getParent() == loop.function ? value : nullptr;
        if (!instruction || (instruction->getFunction() == loop.function &&
                             !loop.blocks.count(instruction->getParent())))
            return loop.temporaries.count(value) ? nullptr : value;
        bool isPeek = isa<LoadInst>(value) && value->getType()->isPointerTy();
        if (!isPeek && !isa<GetElementPtrInst>(value) && !isa<BitCastInst>(value))
            return nullptr;
        SmallVector<Value *, 4> operands;
        for (Value *operand : instruction->operands())
            operands.push_back(hoist(operand, isGuess));
        if (is_contained(operands, nullptr))
            return nullptr;
        if (isPeek) {
            isGuess = true;
            return builder.CreatePointerCast(
                callRuntime(builder, "format1_peek", builder.getInt8PtrTy(), operands),
                value->getType());
        }
        Instruction *copy = builder.Insert(instruction->clone());
        copy->dropPoisonGeneratingFlags();
        for (unsigned i = 0; i < operands.size(); i++)
            copy->setOperand(i, operands[i]);
        return copy;
    }

    bool isSmall(Type *type) const
    {
        return type->isSized() && format.layout.getTypeAllocSize(type) <= SMALL &&
               format.layout.getTypeAllocSize(type) > 0;
    }

    bool addOnce(Value *address, Type *type, bool isGuess)
    {
        for (auto [known, knownType] : scalars)
            if (knownType == type && alike(known, address))
                return true;
        Value *hoisted = isSmall(type) ? hoist(address, isGuess) : nullptr;
        if (!hoisted)
            return false;
        scalars.emplace_back(address, type);
        format.addScalars(hoisted, type, 0, isGuess ? IPV_GUESSED : 0);
        return true;
    }

    // For s->counts[i], saves all of s->counts.
    bool saveEnclosingMember(Value *address)
    {
        auto *element = dyn_cast<GEPOperator>(address);
        auto *first =
            element && element->hasIndices() ? dyn_cast<Constant>(element->getOperand(1)) : nullptr;
        if (!first || !first->isNullValue())
            return false;
        Value *outer = element->getPointerOperand();
        return addOnce(outer, element->getSourceElementType(), true) || saveEnclosingMember(outer);
    }

    // Saves what a write changes, if that lies at one small place. `type` is null for a call,
    // which may write one scalar or structure, or a whole array. True if nothing is left out.
    bool saveScalars(Value *address, Type *type)
    {
        Value *base = baseOf(address);
        auto *local = dyn_cast<AllocaInst>(base);
        Type *whole = base->getType()->getPointerElementType();
        if (((local && !local->isArrayAllocation()) || isa<GlobalVariable>(base)) && isSmall(whole))
            return addOnce(base, whole, false);
        if (type)
            return addOnce(address, type, false) || saveEnclosingMember(address);
        Type *given = address->getType()->getPointerElementType();
        if (isa<BitCastOperator>(address) && given->isIntegerTy(8))
            address = cast<Operator>(address)->getOperand(0);
        given = address->getType()->getPointerElementType();
        Type *outer = address->stripPointerCasts()->getType()->getPointerElementType();
        type = isSmall(outer) && outer->isAggregateType() ? outer : given;
        auto *member = dyn_cast<GEPOperator>(address);
        return !type->isIntegerTy(8) && addOnce(address, type, true) &&
               (type->isStructTy() || (member && member->getNumIndices() == 2 &&
                                       member->getSourceElementType()->isStructTy()));
    }

    bool dependsOnIteration(Value *value, SmallPtrSetImpl<Value *> &seen) const
    {
        auto *instruction = dyn_cast<Instruction>(value);
        if (!instruction || !loop.blocks.count(instruction->getParent()) ||
            !seen.insert(value).second)
            return false;
        if (isa<PHINode>(value) && instruction->getParent() == loop.header)
            return true;
        if (auto *load = dyn_cast<LoadInst>(value); load && load->getType()->isIntegerTy())
            return any_of(scalars, [&](auto scalar) {
                return alike(baseOf(scalar.first), baseOf(load->getPointerOperand()));
            });
        return any_of(instruction->operands(),
                      [&](Value *operand) { return dependsOnIteration(operand, seen); });
    }

    void noteAccess(Instruction &instruction, Value *address, bool writes, Type *type)
    {
        Value *base = baseOf(address);
        const auto *global = dyn_cast<GlobalVariable>(base);
        if (global ? !isVariable(*global) : isa<Constant>(base))
            return;
        if ((writes && saveScalars(address, type)) ||
            any_of(named, [&](Value *array) { return alike(array, base); }))
            return;
        auto found =
            find_if(unnamed, [&](const Unnamed &array) { return alike(array.base, base); });
        if (found == unnamed.end())
            found = unnamed.insert(found, {base, !writes, nullptr});
        if (writes) {
            found->write = found->write ? found->write : &instruction;
            indexed.emplace_back(found - unnamed.begin(), address);
        }
    }

    void noteAccesses(Instruction &instruction)
    {
        if (auto *load = dyn_cast<LoadInst>(&instruction))
            return noteAccess(instruction, load->getPointerOperand(), false, load->getType());
        if (auto *store = dyn_cast<StoreInst>(&instruction))
            return noteAccess(instruction, store->getPointerOperand(), true,
                              store->getValueOperand()->getType());
        if (callsOpenMp(instruction))
            return; // openmp.cpp has put the region's own accesses beside it
        auto *call = dyn_cast<CallBase>(&instruction);
        if (call ? classify(*call) == Callee::Inert : !instruction.mayWriteToMemory())
            return;
        for (Use &operand : reverse(call ? call->args() : instruction.operands())) {
            Type *type = operand->getType();
            if (!type->isPointerTy() || type->getPointerElementType()->isFunctionTy() ||
                isFile(type->getPointerElementType()))
                continue;
            bool onlyReads = call && (call->onlyReadsMemory(operand.getOperandNo()) ||
                                      any_of(messagesOf(*call), [&](Message message) {
                                          return message.buffer == operand.getOperandNo() &&
                                                 message.use == IPV_SENDS;
                                      }));
            noteAccess(instruction, operand, !onlyReads, nullptr);
        }
    }

    static bool isFile(Type *type)
    {
        return structureName(type) == "struct._IO_FILE";
    }

    // An array that the pragma leaves out is scratch, unless it plainly outlives an iteration.
    void addUnnamedArrays()
    {
        for (auto [index, address] : indexed) {
            SmallPtrSet<Value *, 16> seen{baseOf(address)};
            unnamed[index].isCarried |= dependsOnIteration(address, seen);
        }
        for (const Unnamed &array : unnamed) {
            bool isGuess = false;
            Value *hoisted = array.write && array.isCarried ? hoist(array.base, isGuess) : nullptr;
            if (!hoisted)
                continue;
            int64_t flags = IPV_IMPLIED | (hiddenAccess(loop, hoisted).empty() ? 0 : IPV_COPY);
            callRuntime(builder, "array", nullptr,
                        {format.handle, builder.CreateGlobalStringPtr(""), hoisted,
                         builder.getInt64(0), builder.getInt64(flags)});
        }
    }

    Format1 &format;
    const MainLoop &loop;
    IRBuilder<> &builder;
    std::vector<Value *> named; // the bases of the pragma's arrays
    std::vector<std::pair<Value *, Type *>> scalars;
    std::vector<Unnamed> unnamed;
    std::vector<std::pair<size_t, Value *>> indexed; // the addresses written in each of those
};

} // namespace

void Format1::addScalars(Value *address, Type *type, uint64_t offset, int64_t flags)
{
    if (!holdsPointers(type) || type->isPointerTy()) {
        Value *bytes = builder.CreatePointerCast(address, builder.getInt8PtrTy());
        callRuntime(builder, "format1_extent", nullptr,
                    {handle, builder.CreateConstGEP1_64(builder.getInt8Ty(), bytes, offset),
                     builder.getInt64(layout.getTypeStoreSize(type)),
                     builder.getInt64(flags | (type->isPointerTy() ? IPV_POINTER : 0))});
    } else if (auto *record = dyn_cast<StructType>(type)) {
        for (unsigned i = 0; i < record->getNumElements(); i++)
            addScalars(address, record->getElementType(i),
                       offset + layout.getStructLayout(record)->getElementOffset(i), flags);
    } else if (type->isArrayTy()) {
        Type *element = type->getArrayElementType();
        for (uint64_t i = 0; i < type->getArrayNumElements(); i++)
            addScalars(address, element, offset + i * layout.getTypeAllocSize(element), flags);
    }
}

void Format1::addCarried()
{
    Finder(*this).run();
}

} // namespace ipv
