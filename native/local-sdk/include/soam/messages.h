// Messages and streams. Include soam.h, not this file.
namespace soam {

class SoamDataBlock : public Counted {
 public:
  explicit SoamDataBlock(SoamULong size) : bytes_(size) {}
  char* buf() { return bytes_.data(); }
  SoamULong size() const { return bytes_.size(); }

 private:
  std::vector<char> bytes_;
};
typedef SoamSmartPtr<SoamDataBlock> SoamDataBlockPtr;

class OutputStream : public Counted {
 public:
  virtual void write(bool value) throw(SoamException) = 0;
  virtual void write(char value) throw(SoamException) = 0;
  virtual void write(short value) throw(SoamException) = 0;
  virtual void write(unsigned short value) throw(SoamException) = 0;
  virtual void write(int value) throw(SoamException) = 0;
  virtual void write(unsigned int value) throw(SoamException) = 0;
  virtual void write(long value) throw(SoamException) = 0;
  virtual void write(unsigned long value) throw(SoamException) = 0;
  virtual void write(long long value) throw(SoamException) = 0;
  virtual void write(float value) throw(SoamException) = 0;
  virtual void write(double value) throw(SoamException) = 0;
  virtual void write(const char* value) throw(SoamException) = 0;
  virtual void write(const std::string& value) throw(SoamException) = 0;
  virtual void write(SoamDataBlockPtr& value) throw(SoamException) = 0;
  virtual void writeBytes(void* bytes, unsigned long length) throw(SoamException) = 0;

  // IBM's C++ API may or may not have this call. The macro lets tests build against both cases.
#ifdef SOAM_LOCAL_BYTE_ARRAY_CALLS
  void writeByteArray(const char* bytes, SoamUInt length) throw(SoamException) {
    writeArray(bytes, length);
  }
#endif

 private:
  friend class DefaultByteArrayMessage;
  virtual void writeArray(const char* bytes, SoamUInt length) throw(SoamException) = 0;
};
typedef SoamSmartPtr<OutputStream> OutputStreamPtr;

class InputStream : public Counted {
 public:
  virtual void read(bool& value) throw(SoamException) = 0;
  virtual void read(char& value) throw(SoamException) = 0;
  virtual void read(short& value) throw(SoamException) = 0;
  virtual void read(unsigned short& value) throw(SoamException) = 0;
  virtual void read(int& value) throw(SoamException) = 0;
  virtual void read(unsigned int& value) throw(SoamException) = 0;
  virtual void read(long& value) throw(SoamException) = 0;
  virtual void read(unsigned long& value) throw(SoamException) = 0;
  virtual void read(long long& value) throw(SoamException) = 0;
  virtual void read(float& value) throw(SoamException) = 0;
  virtual void read(double& value) throw(SoamException) = 0;
  // The caller frees the text with delete[].
  virtual void read(char*& value) throw(SoamException) = 0;
  virtual void read(std::string& value) throw(SoamException) = 0;
  virtual void read(SoamDataBlockPtr& value) throw(SoamException) = 0;
  virtual void readBytes(void* bytes, unsigned long length) throw(SoamException) = 0;

#ifdef SOAM_LOCAL_BYTE_ARRAY_CALLS
  void readByteArray(char*& bytes, SoamUInt& length) throw(SoamException) {
    const char* source = readArray(length);
    bytes = new char[length];
    std::char_traits<char>::copy(bytes, source, length);
  }
#endif

 private:
  friend class DefaultByteArrayMessage;
  virtual const char* readArray(SoamUInt& length) throw(SoamException) = 0;
};
typedef SoamSmartPtr<InputStream> InputStreamPtr;

class Message {
 public:
  virtual ~Message() {}
  virtual void onSerialize(OutputStreamPtr& stream) throw(SoamException) = 0;
  virtual void onDeserialize(InputStreamPtr& stream) throw(SoamException) = 0;
};

class DefaultByteArrayMessage : public Message {
 public:
  DefaultByteArrayMessage();
  DefaultByteArrayMessage(const void* bytes, SoamUInt length, SoamBool shouldCopy = false);
  void setByteArray(const void* bytes, SoamUInt length, SoamBool shouldCopy = false);
  void getByteArray(char*& bytes, SoamUInt& length, SoamBool shouldCopy = false) const;
  void onSerialize(OutputStreamPtr& stream) throw(SoamException);
  void onDeserialize(InputStreamPtr& stream) throw(SoamException);

 private:
  const char* borrowed_;
  SoamUInt length_;
  std::string owned_;
};

}  // namespace soam
