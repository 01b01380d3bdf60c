// Finds what an iteration leaves in memory for the next, besides the arrays that the pragma names.
#include "passes.h"

#include <llvm/IR/DebugInfo.h>

using namespace llvm;

namespace ipv
{
namespace
{

constexpr uint64_t SMALL = 4096; // a variable of up to this many bytes is saved with the scalars

// The name in the source of the variable that holds, or is, this pointer.
std::string nameOf(Value *pointer)
{
    if (auto *load = dyn_cast<LoadInst>(pointer))
        return "memory reached through " + nameOf(baseOf(load->getPointerOperand()));
    if (isa<GlobalVariable>(pointer))
        return pointer->getName().str();
    SmallVector<Value *, 4> forms{pointer};
    copy_if(pointer->users(), std::back_inserter(forms),
            [](User *user) { return isa<CastInst>(user); });
    for (Value *form : forms) {
        SmallVector<DbgVariableIntrinsic *, 4> records;
        findDbgUsers(records, form);
        for (const DbgVariableIntrinsic *record : records)
            if (!record->getDebugLoc().getInlinedAt())
                return record->getVariable()->getName().str();
    }
    return "a pointer";
}

class Finder
{
  public:
    explicit Finder(Prologue &prologue)
        : prologue(prologue), loop(prologue.loop), builder(prologue.builder)
    {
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
            return argument->getParent() == loop.host ? value : nullptr;
        if (!instruction || (instruction->getFunction() == loop.host &&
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
                callRuntime(builder, "peek", builder.getInt8PtrTy(), operands), value->getType());
        }
        Instruction *copy = builder.Insert(instruction->clone());
        copy->dropPoisonGeneratingFlags();
        for (unsigned i = 0; i < operands.size(); i++)
            copy->setOperand(i, operands[i]);
        return copy;
    }

    bool isSmall(Type *type) const
    {
        return type->isSized() && prologue.layout.getTypeAllocSize(type) <= SMALL &&
               prologue.layout.getTypeAllocSize(type) > 0;
    }

    bool addCellsOnce(Value *address, Type *type, bool isGuess)
    {
        for (auto [known, knownType] : cells)
            if (knownType == type && alike(known, address))
                return true;
        Value *hoisted = isSmall(type) ? hoist(address, isGuess) : nullptr;
        if (!hoisted)
            return false;
        cells.emplace_back(address, type);
        prologue.addCells(hoisted, type, 0, isGuess ? IPV_GUESSED : 0);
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
        return addCellsOnce(outer, element->getSourceElementType(), true) ||
               saveEnclosingMember(outer);
    }

    // Saves what a write changes, if that lies at one small place. `type` is null for a call,
    // which may write one scalar or structure, or a whole array. True if nothing is left out.
    bool saveScalars(Value *address, Type *type)
    {
        Value *base = baseOf(address);
        auto *local = dyn_cast<AllocaInst>(base);
        Type *whole = base->getType()->getPointerElementType();
        if (((local && !local->isArrayAllocation()) || isa<GlobalVariable>(base)) && isSmall(whole))
            return addCellsOnce(base, whole, false);
        if (type)
            return addCellsOnce(address, type, false) || saveEnclosingMember(address);
        Type *given = address->getType()->getPointerElementType();
        if (isa<BitCastOperator>(address) && given->isIntegerTy(8))
            address = cast<Operator>(address)->getOperand(0);
        given = address->getType()->getPointerElementType();
        Type *outer = address->stripPointerCasts()->getType()->getPointerElementType();
        type = isSmall(outer) && outer->isAggregateType() ? outer : given;
        auto *member = dyn_cast<GEPOperator>(address);
        return !type->isIntegerTy(8) && addCellsOnce(address, type, true) &&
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
            return any_of(cells, [&](auto cell) {
                return alike(baseOf(cell.first), baseOf(load->getPointerOperand()));
            });
        return any_of(instruction->operands(),
                      [&](Value *operand) { return dependsOnIteration(operand, seen); });
    }

    void noteAccess(Instruction &instruction, Value *address, bool writes, Type *type)
    {
        Value *base = baseOf(address);
        const auto *global = dyn_cast<GlobalVariable>(base);
        if (global ? !isRegistered(*global) : isa<Constant>(base))
            return;
        if ((writes && saveScalars(address, type)) ||
            any_of(prologue.named, [&](Value *array) { return alike(array, base); }))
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

    void noteUnseen(StringRef function)
    {
        std::string note = function.str() + " is out of sight: its own variables are not saved";
        if (!function.empty() && !function.startswith("MPI_") && !function.startswith("__") &&
            !is_contained(loop.notes, note))
            loop.notes.push_back(note);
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
        if (call && classify(*call) == Callee::Opaque && !call->doesNotReturn())
            noteUnseen(calleeName(*call));
        if (call ? classify(*call) == Callee::Inert : !instruction.mayWriteToMemory())
            return;
        for (Use &operand : reverse(call ? call->args() : instruction.operands())) {
            Type *type = operand->getType();
            if (!type->isPointerTy() || type->getPointerElementType()->isFunctionTy() ||
                isStream(type->getPointerElementType()))
                continue;
            bool onlyReads = call && (call->onlyReadsMemory(operand.getOperandNo()) ||
                                      any_of(messagesOf(*call), [&](Message message) {
                                          return message.buffer == operand.getOperandNo() &&
                                                 message.use == IPV_SENDS;
                                      }));
            noteAccess(instruction, operand, !onlyReads, nullptr);
        }
    }

    static bool isStream(Type *type)
    {
        return type->isStructTy() && !cast<StructType>(type)->isLiteral() &&
               type->getStructName().startswith("struct._IO_FILE");
    }

    // An array that the pragma leaves out is scratch, unless it plainly outlives an iteration.
    void addUnnamedArrays()
    {
        for (auto [index, address] : indexed) {
            SmallPtrSet<Value *, 16> seen{baseOf(address)};
            unnamed[index].isCarried |= dependsOnIteration(address, seen);
        }
        const Instruction *roaming = nullptr; // writes through a pointer that differs each time
        for (const Unnamed &array : unnamed) {
            bool isGuess = false;
            Value *hoisted = array.write ? hoist(array.base, isGuess) : nullptr;
            if (!hoisted) {
                if (array.write && !roaming && isa<LoadInst>(array.base))
                    roaming = array.write;
                continue;
            }
            std::string name = nameOf(array.base);
            if (!array.isCarried) {
                loop.notes.push_back(name + ": not saved: it is not named, and is written at " +
                                     placeOf(*array.write) + " before it is read");
                continue;
            }
            prologue.addArray(name, hoisted, builder.getInt64(0), IPV_IMPLIED);
            loop.arrays.back().verdict = "saved, though not named: what is written at " +
                                         placeOf(*array.write) + " outlives the iteration";
        }
        if (roaming)
            loop.notes.push_back("of what is written through a table of pointers, as at " +
                                 placeOf(*roaming) + ", only the named arrays are saved");
    }

    Prologue &prologue;
    MainLoop &loop;
    IRBuilder<> &builder;
    std::vector<std::pair<Value *, Type *>> cells;
    std::vector<Unnamed> unnamed;
    std::vector<std::pair<size_t, Value *>> indexed; // the addresses written in each of those
};

} // namespace

void addCarried(Prologue &prologue)
{
    Finder(prologue).run();
}

} // namespace ipv
