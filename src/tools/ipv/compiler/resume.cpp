// Makes a loop commit and resume: tells the runtime its arrays, scalars and inputs.
#include "passes.h"

#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/DebugInfo.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/Support/Path.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>

using namespace llvm;

namespace ipv
{
namespace
{

constexpr uint64_t SMALL = 4096; // a variable of up to this many bytes is saved with the scalars
constexpr const char *REGISTERED_AGGREGATE = "mpipmem.aggregate";

const DataLayout &layoutOf(const IRBuilder<> &builder)
{
    return builder.GetInsertBlock()->getModule()->getDataLayout();
}

bool isRegistered(const GlobalVariable &global)
{
    return !global.isConstant() && global.getValueType()->isSized() &&
           !global.getName().startswith("llvm.") && !global.getName().startswith("mpipmem_ipv_");
}

// Locals are zeroed for the same reason as allocations: see runtime/allocators.c.
void registerLocal(AllocaInst &local, const DominatorTree &dominators, ArrayRef<Instruction *> ends)
{
    Instruction *next = local.getNextNode();
    while (isa<AllocaInst>(next))
        next = next->getNextNode();
    IRBuilder<> builder(next);
    Type *type = local.getAllocatedType();
    bool isAggregate = type->isAggregateType() || local.isArrayAllocation();
    Value *bytes = builder.CreateMul(builder.CreateZExt(local.getArraySize(), builder.getInt64Ty()),
                                     builder.getInt64(layoutOf(builder).getTypeAllocSize(type)));
    builder.CreateMemSet(&local, builder.getInt8(0), bytes, local.getAlign());
    callRuntime(builder, "object", nullptr, {&local, bytes, builder.getInt64(isAggregate)});
    if (isAggregate)
        local.setMetadata(REGISTERED_AGGREGATE, MDNode::get(local.getContext(), {}));
    for (Instruction *end : ends) {
        if (!dominators.dominates(&local, end) || (local.isStaticAlloca() && !isa<ReturnInst>(end)))
            continue;
        builder.SetInsertPoint(end);
        callRuntime(builder, "forget", nullptr, {&local});
    }
}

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

class Resumer
{
  public:
    Resumer(MainLoop &loop, uint64_t codeHash)
        : loop(loop), builder(loop.preheader->getTerminator()), layout(layoutOf(builder))
    {
        builder.SetCurrentDebugLocation(loop.marker->getDebugLoc());
        SetVector<Value *> inputs = findInputs(loop);
        open(codeHash);
        addNamedArrays();
        for (Instruction *instruction : loop.instructions())
            noteAccesses(*instruction);
        addUnnamedArrays();
        for (Value *input : inputs)
            addInput(input);
        startAndCommit();
        markExits();
    }

  private:
    // What the loop does to an array that the pragma does not name.
    struct Unnamed {
        Value *base;
        bool isCarried;
        Instruction *write;
    };

    void open(uint64_t codeHash)
    {
        for (GlobalVariable &global : loop.host->getParent()->globals())
            if (isRegistered(global) && !global.hasExternalWeakLinkage())
                callRuntime(builder, "object", nullptr,
                            {&global, word(layout.getTypeAllocSize(global.getValueType())),
                             word(global.getValueType()->isAggregateType())});
        bool isAlone = none_of(loop.instructions(), [](const Instruction *instruction) {
            return isa<CallBase>(instruction) && communicates(*cast<CallBase>(instruction));
        });
        handle = callRuntime(builder, "open", builder.getInt8PtrTy(),
                             {builder.CreateGlobalStringPtr(sys::path::filename(loop.place)),
                              word(codeHash), loop.marker->getArgOperand(1), word(isAlone)});
    }

    Value *word(uint64_t value)
    {
        return builder.getInt64(value);
    }

    void addArray(const std::string &name, Value *address, Value *bytes, int64_t flags)
    {
        Array array{name, nullptr, hiddenAccess(loop, address), ""};
        array.call = callRuntime(builder, "array", nullptr,
                                 {handle, builder.CreateGlobalStringPtr(name), address, bytes,
                                  word(flags | (array.copyReason.empty() ? 0 : IPV_COPY))});
        loop.arrays.push_back(array);
    }

    void addNamedArrays()
    {
        StringRef names;
        getConstantStringInfo(loop.marker->getArgOperand(0), names);
        for (unsigned i = 2; i < loop.marker->arg_size(); i += 2) {
            auto [name, rest] = names.split('\n');
            names = rest;
            Value *address = loop.marker->getArgOperand(i);
            if (holdsPointers(address->getType()->getPointerElementType()))
                throw Error{loop.place,
                            "'" + name.str() +
                                "' is or holds pointers, which mean nothing to another "
                                "run: name the numbers, as in u[0:n] or rows[0][0:n*m]"};
            addArray(name.str(), address, loop.marker->getArgOperand(i + 1), 0);
            named.push_back(baseOf(address));
        }
    }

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

    // Pointers get cells of their own, since they must be translated.
    void addCells(Value *address, Type *type, uint64_t offset, int64_t flags)
    {
        if (!holdsPointers(type) || type->isPointerTy()) {
            Value *bytes = builder.CreatePointerCast(address, builder.getInt8PtrTy());
            callRuntime(builder, "cell", nullptr,
                        {handle, builder.CreateConstGEP1_64(builder.getInt8Ty(), bytes, offset),
                         word(layout.getTypeStoreSize(type)),
                         word(flags | (type->isPointerTy() ? IPV_POINTER : 0))});
        } else if (auto *record = dyn_cast<StructType>(type)) {
            for (unsigned i = 0; i < record->getNumElements(); i++)
                addCells(address, record->getElementType(i),
                         offset + layout.getStructLayout(record)->getElementOffset(i), flags);
        } else if (type->isArrayTy()) {
            Type *element = type->getArrayElementType();
            for (uint64_t i = 0; i < type->getArrayNumElements(); i++)
                addCells(address, element, offset + i * layout.getTypeAllocSize(element), flags);
        }
    }

    bool isSmall(Type *type) const
    {
        return type->isSized() && layout.getTypeAllocSize(type) <= SMALL &&
               layout.getTypeAllocSize(type) > 0;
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
        addCells(hoisted, type, 0, isGuess ? IPV_GUESSED : 0);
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
            addArray(name, hoisted, word(0), IPV_IMPLIED);
            loop.arrays.back().verdict = "saved, though not named: what is written at " +
                                         placeOf(*array.write) + " outlives the iteration";
        }
        if (roaming)
            loop.notes.push_back("of what is written through a table of pointers, as at " +
                                 placeOf(*roaming) + ", only the named arrays are saved");
    }

    void addInput(Value *value)
    {
        Type *type = value->getType();
        if (type->isPointerTy()) {
            Type *pointee = type->getPointerElementType();
            bool isLinked =
                holdsPointers(pointee) || !pointee->isSized() || pointee->isIntegerTy(8);
            callRuntime(builder, "input", nullptr,
                        {handle, builder.CreatePtrToInt(value, builder.getInt64Ty()),
                         word(isLinked ? IPV_LINKED : IPV_NUMBERS)});
        } else if (type->isAggregateType()) {
            unsigned count =
                type->isStructTy() ? type->getStructNumElements() : type->getArrayNumElements();
            for (unsigned i = 0; i < count; i++)
                addInput(builder.CreateExtractValue(value, i));
        } else if (type->isSized()) {
            uint64_t bits = layout.getTypeSizeInBits(type);
            Value *number =
                builder.CreateBitCast(builder.CreateFreeze(value), builder.getIntNTy(bits));
            for (uint64_t shift = 0; shift < bits; shift += 64)
                callRuntime(builder, "input", nullptr,
                            {handle, builder.CreateLShr(number, shift), word(IPV_VALUE)});
        }
    }

    // The counter and the other carried values pass through memory, where the runtime sees them.
    void startAndCommit()
    {
        IRBuilder<> atEntry(&loop.host->getEntryBlock().front());
        IRBuilder<> atLatch(loop.latch->getTerminator());
        atLatch.SetCurrentDebugLocation(loop.marker->getDebugLoc());
        SmallVector<std::pair<PHINode *, Value *>, 8> homes;
        for (PHINode &carried : loop.header->phis()) {
            Value *home = atEntry.CreateAlloca(carried.getType());
            Value *first = carried.getIncomingValueForBlock(loop.preheader);
            builder.CreateStore(
                isa<UndefValue>(first) ? Constant::getNullValue(carried.getType()) : first, home);
            addCells(home, carried.getType(), 0, 0);
            atLatch.CreateStore(carried.getIncomingValueForBlock(loop.latch), home);
            homes.emplace_back(&carried, home);
        }
        CallInst *start = callRuntime(builder, "start", nullptr, {handle});
        CallInst *commit = callRuntime(atLatch, "commit", nullptr, {handle});
        start->setCannotDuplicate();
        commit->setCannotDuplicate();
        loop.start = start;
        loop.commit = commit;
        for (auto [carried, home] : homes)
            carried->setIncomingValueForBlock(loop.preheader,
                                              builder.CreateLoad(carried->getType(), home));
    }

    void markExits()
    {
        SetVector<std::pair<BasicBlock *, BasicBlock *>> edges;
        for (BasicBlock *block : loop.blocks)
            for (BasicBlock *next : successors(block))
                if (!loop.blocks.count(next))
                    edges.insert({block, next});
        for (auto [from, to] : edges) {
            bool dies = isDeath(loop, to);
            BasicBlock *edge = SplitBlockPredecessors(to, {from}, ".leave");
            if (!edge)
                throw Error{placeOf(*from->getTerminator()), "a computed goto leaves the loop"};
            builder.SetInsertPoint(edge->getTerminator());
            if (dies)
                callRuntime(builder, "abandon", nullptr, {});
            else
                callRuntime(builder, "end", nullptr, {handle});
        }
    }

    MainLoop &loop;
    IRBuilder<> builder; // at the end of the preheader
    const DataLayout &layout;
    Value *handle = nullptr;
    std::vector<Value *> named; // the bases of the pragma's arrays
    std::vector<std::pair<Value *, Type *>> cells;
    std::vector<Unnamed> unnamed;
    std::vector<std::pair<size_t, Value *>> indexed; // the addresses written in each of those
};

} // namespace

void registerLocals(Function &host, SmallPtrSetImpl<Function *> &done)
{
    if (!done.insert(&host).second)
        return;
    SmallVector<AllocaInst *, 16> locals;
    SmallVector<Instruction *, 4> ends;
    for (Instruction &instruction : instructions(host)) {
        if (auto *local = dyn_cast<AllocaInst>(&instruction))
            locals.push_back(local);
        else if (isa<ReturnInst>(instruction) || calleeName(instruction) == "llvm.stackrestore")
            ends.push_back(&instruction);
    }
    DominatorTree dominators(host);
    for (AllocaInst *local : locals)
        registerLocal(*local, dominators, ends);
    for (User *user : host.users())
        if (auto *instruction = dyn_cast<Instruction>(user))
            registerLocals(*instruction->getFunction(), done);
}

bool mayBeVersioned(Value *address)
{
    Value *base = baseOf(address);
    if (const auto *global = dyn_cast<GlobalVariable>(base))
        return isRegistered(*global) && global->getValueType()->isAggregateType();
    if (const auto *local = dyn_cast<AllocaInst>(base))
        return local->hasMetadata(REGISTERED_AGGREGATE);
    return !isa<ConstantPointerNull>(base) && !isa<UndefValue>(base) && !isa<Function>(base);
}

void makeResumable(MainLoop &loop, uint64_t codeHash)
{
    Resumer resumer(loop, codeHash);
    loop.marker->replaceAllUsesWith(ConstantInt::get(loop.marker->getType(), 0));
    loop.marker->eraseFromParent();
    loop.marker = nullptr;
}

} // namespace ipv
