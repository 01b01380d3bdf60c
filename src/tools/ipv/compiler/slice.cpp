// A backward slice from a loop's writes, carried values and ways of ending.
#include "effects.h"

#include <llvm/IR/CFG.h>
#include <llvm/IR/GetElementPtrTypeIterator.h>
#include <llvm/IR/InlineAsm.h>

using namespace llvm;

namespace ipv
{
namespace
{

// ---- Bounds

bool endsLoopIf(const MainLoop &loop, Value *condition, bool outcome);

// `a && b` goes on to a block that does nothing but choose between false and b.
bool leadsOut(const MainLoop &loop, BasicBlock *from, BasicBlock *to)
{
    if (!loop.blocks.count(to))
        return !isAbnormalExit(loop, to);
    auto *choice = dyn_cast<PHINode>(&to->front());
    auto *value = choice ? dyn_cast<ConstantInt>(choice->getIncomingValueForBlock(from)) : nullptr;
    return value && to->getFirstNonPHIOrDbg() == to->getTerminator() &&
           hasSingleElement(to->phis()) && endsLoopIf(loop, choice, value->isOne());
}

bool endsLoopIf(const MainLoop &loop, Value *condition, bool outcome)
{
    if (!condition->hasOneUse())
        return false;
    User *user = *condition->user_begin();
    if (auto *branch = dyn_cast<BranchInst>(user))
        return leadsOut(loop, branch->getParent(), branch->getSuccessor(outcome ? 0 : 1));
    return isa<PHINode>(user) && cast<PHINode>(user)->getParent() != loop.header &&
           endsLoopIf(loop, user, outcome);
}

// Whether a value is the same in all iterations, and can safely be computed before the first.
bool isHoistable(const FlatLoop &loop, const Effects &effects, Value *value)
{
    if (!loop.contains(value))
        return loop.real(value) != nullptr;
    auto *instruction = dyn_cast<Instruction>(value);
    if (!instruction || instruction->isIntDivRem())
        return false;
    if (auto *load = dyn_cast<LoadInst>(value)) {
        Value *base = load->getPointerOperand()->stripInBoundsConstantOffsets();
        bool isSafe =
            isa<GlobalVariable>(base) || isa<AllocaInst>(base) || load->getParent() == loop.header;
        if (!isSafe || !effects.isInvariant(*load))
            return false;
    } else if (!isa<CastInst>(value) && !isa<BinaryOperator>(value) &&
               !isa<GetElementPtrInst>(value)) {
        return false;
    }
    return all_of(instruction->operands(),
                  [&](Value *operand) { return isHoistable(loop, effects, operand); });
}

Use *boundOf(const FlatLoop &loop, const Effects &effects, CmpInst &test)
{
    bool goesOnIfTrue = endsLoopIf(loop, &test, false);
    if ((!goesOnIfTrue && !endsLoopIf(loop, &test, true)) ||
        test.getOperand(0)->getType()->isPointerTy())
        return nullptr;
    CmpInst::Predicate goesOn = goesOnIfTrue ? test.getPredicate() : test.getInversePredicate();
    StringRef name = CmpInst::getPredicateName(goesOn).take_back(2);
    if (!isOneOf(name, "lt le gt ge"))
        return nullptr;
    Use &higher = test.getOperandUse(name[0] == 'l' ? 1 : 0);
    return isHoistable(loop, effects, higher) ? &higher : nullptr;
}

// ---- The slice

class Slicer
{
  public:
    Slicer(Slice &slice, const FlatLoop &loop, const Paths &paths, const Effects &effects)
        : slice(slice), loop(loop), paths(paths), effects(effects)
    {
        for (const Effect &effect : effects.all)
            if ((effect.flags & IPV_WRITES) && paths.all[effect.address.path].isLocal)
                localWrites[effect.address.path].push_back(effect.instruction);
        busy.insert(loop.header);
        for (Instruction *instruction : loop.instructions())
            if (isSeed(*instruction))
                add(instruction);
        for (size_t before = 0; before < slice.values.size();) {
            before = slice.values.size();
            for (BasicBlock *block : reverse(loop.blocks)) // a branch may hinge on later ones
                if (!slice.values.count(block->getTerminator()) &&
                    choiceMatters(loop, block, busy, slice.values))
                    add(block->getTerminator());
        }
    }

  private:
    bool isSeed(Instruction &instruction) const
    {
        bool isInCallee = instruction.getFunction() != loop.function;
        auto *call = dyn_cast<CallBase>(&instruction);
        if (any_of(effects.of(&instruction), [&](const Effect &effect) {
                return (effect.flags & IPV_WRITES) && !paths.all[effect.address.path].isLocal;
            }))
            return true;
        if (!call)
            return isInCallee ? instruction.isTerminator()
                              : isa<PHINode>(instruction) && instruction.getParent() == loop.header;
        if (isOutput(*call) || call->doesNotReturn() || classify(*call) == Callee::Inert)
            return false;
        StringRef name = calleeName(*call);
        if (name.startswith("MPI_"))
            return communicates(*call) && name != "MPI_Barrier";
        return !isExternal(*call) || !targetsOf(*call).empty() ||
               (classify(*call) == Callee::Opaque && !isStateless(name.str()));
    }

    void add(Value *root)
    {
        for (SmallVector<Value *, 32> work{root}; !work.empty();) {
            Value *value = work.pop_back_val();
            if (isa<Constant>(value) || isa<BasicBlock>(value) || !slice.values.insert(value))
                continue;
            auto *instruction = dyn_cast<Instruction>(value);
            if (!loop.contains(value) && loop.real(value))
                slice.inputs.push_back(value);
            if (!instruction || !loop.contains(value))
                continue;
            busy.insert(instruction->getParent());
            for (Use &operand : instruction->operands())
                if (!is_contained(slice.bounds, &operand))
                    work.push_back(operand);
            // What is written to an iteration's own memory matters once it is read.
            for (const Effect &effect : effects.of(instruction))
                if (effect.flags & (IPV_READS | IPV_FOLLOWS))
                    append_range(work, std::exchange(localWrites[effect.address.path], {}));
        }
    }

    Slice &slice;
    const FlatLoop &loop;
    const Paths &paths;
    const Effects &effects;
    std::map<unsigned, std::vector<Instruction *>> localWrites; // by path
    Blocks busy;
};

// ---- Its hash

// Spells out the slice, with numbers for its values and blocks in the order of their appearance.
class Speller
{
  public:
    Speller(const Slice &slice, const FlatLoop &loop)
        : slice(slice), layout(loop.function->getParent()->getDataLayout())
    {
        for (Instruction *instruction : loop.instructions())
            if (slice.values.count(instruction) || instruction->isTerminator())
                spellInstruction(*instruction);
    }

    std::string text;

  private:
    void spellNumber(const Value *value)
    {
        stream << '%' << numbers.try_emplace(value, numbers.size()).first->second;
    }

    void spellType(Type *type)
    {
        stream << 't' << type->getTypeID() << ':'
               << (type->isSized() ? layout.getTypeSizeInBits(type).getFixedSize() : 0);
    }

    void spellOperands(const User &user)
    {
        if (const auto *step = dyn_cast<GEPOperator>(&user))
            for (auto index = gep_type_begin(step); index != gep_type_end(step); ++index)
                spellType(index.getIndexedType());
        for (const Use &operand : user.operands())
            if (!is_contained(slice.bounds, &operand))
                spellValue(operand);
    }

    void spellValue(const Value *value)
    {
        stream << ' ';
        if (const auto *global = dyn_cast<GlobalValue>(value))
            stream << withoutNumber(global->getName());
        else if (const auto *code = dyn_cast<InlineAsm>(value))
            stream << code->getAsmString();
        else if (isa<ConstantInt>(value) || isa<ConstantFP>(value) ||
                 isa<ConstantDataSequential>(value))
            value->printAsOperand(stream, false);
        else if (isa<Constant>(value))
            spellOperands(*cast<User>(value));
        else
            spellNumber(value);
    }

    void spellInstruction(Instruction &instruction)
    {
        spellNumber(instruction.getParent());
        spellNumber(&instruction);
        if (!slice.values.count(&instruction)) {
            for (const BasicBlock *next : successors(&instruction))
                spellNumber(next);
            return;
        }
        stream << instruction.getOpcodeName();
        spellType(instruction.getType());
        if (const auto *test = dyn_cast<CmpInst>(&instruction))
            stream << test->getPredicate();
        if (const auto *update = dyn_cast<AtomicRMWInst>(&instruction))
            stream << update->getOperation();
        if (const auto *part = dyn_cast<ExtractValueInst>(&instruction))
            stream << part->getIndices().back();
        if (const auto *choice = dyn_cast<PHINode>(&instruction))
            for (const BasicBlock *from : choice->blocks())
                spellNumber(from);
        spellOperands(instruction);
    }

    const Slice &slice;
    const DataLayout &layout;
    raw_string_ostream stream{text};
    DenseMap<const Value *, size_t> numbers;
};

} // namespace

bool choiceMatters(const MainLoop &loop, BasicBlock *from, const Blocks &busy,
                   const SetVector<Value *> &values)
{
    if (from->getTerminator()->getNumSuccessors() < 2)
        return false;
    Blocks reached(succ_begin(from), succ_end(from));
    BasicBlock *next = nullptr;
    unsigned ways = 0;
    for (size_t i = 0; i < reached.size() && ways < 2; i++) {
        BasicBlock *block = reached[i];
        bool isOutside = !loop.blocks.count(block);
        if (isOutside && isAbnormalExit(loop, block))
            continue;
        if (isOutside || busy.count(block)) {
            next = block;
            ways++;
        } else {
            reached.insert(succ_begin(block), succ_end(block));
        }
    }
    if (ways != 1 || !busy.count(next))
        return ways > 1;
    auto isOnTheWay = [&](BasicBlock *block) {
        return block == from || (reached.count(block) && block != next);
    };
    return count_if(predecessors(next), isOnTheWay) > 1 &&
           any_of(next->phis(), [&](PHINode &phi) { return values.count(&phi); });
}

Slice::Slice(const FlatLoop &loop, const Paths &paths, const Effects &effects)
{
    for (BasicBlock *block : loop.blocks)
        for (Instruction &instruction : *block)
            if (auto *test = dyn_cast<CmpInst>(&instruction))
                if (Use *bound = boundOf(loop, effects, *test))
                    bounds.push_back(bound);
    Slicer slicer(*this, loop, paths, effects);
    codeHash = hashText(Speller(*this, loop).text);
}

} // namespace ipv
